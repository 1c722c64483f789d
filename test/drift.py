"""A world with no physics, which a worker process can import."""

import os

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.rollout import Frame

FAULTY, FATAL = 1000, 1001


class Drift:
    """Its episodes differ in length, and it draws from the process's own generator at each step."""

    poll = 1

    def __init__(self, task):
        self.width = sum(task.features.values())

    def reset(self, seeds):
        (self.seed,), self.steps = seeds, 0
        if self.seed == FAULTY:
            raise MarshalError(Code.PROBE_FAILED, "it blew up")
        if self.seed == FATAL:
            os._exit(1)
        np.random.seed(self.seed)
        return self.step(np.zeros((1, 1)), None)

    def step(self, actions, active):
        features, self.steps = np.random.random((1, self.width)), self.steps + 1
        return Frame(features, actions.sum(axis=1), np.array([self.steps > 2 + self.seed % 20]), np.zeros(1))
