"""Runs several episodes in turns, so that they ask a slow policy together."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from skill_marshal_core.policies.planner import Plan, Planner, Query

Ask = Callable[[str, Sequence[Query]], list[Plan]]
"""Given a skill's name and some queries, gives their plans."""


class Turns:
    """Runs loops of episodes, each on a thread, and only one at a time. A loop gives way when it needs a plan.

    Once all of them wait, their queries go out as one batch. So batches stay full although episodes begin, change
    phase and end at different steps.
    """

    def __init__(self, ask: Ask) -> None:
        self._ask, self._turn, self._running = ask, threading.Condition(), 0
        self._waiting: list[tuple[str, Sequence[Query], Future[list[Plan]]]] = []

    def run(self, loops: Sequence[Callable[[], None]]) -> None:
        """Runs all of `loops` to their ends. The first stays on this thread."""
        self._running = len(loops)
        with ThreadPoolExecutor(len(loops), "episodes") as threads:
            others = [threads.submit(self._run, loop) for loop in loops[1:]]
            self._run(loops[0])
        for other in others:
            other.result()

    def plan(self, skill: str, queries: Sequence[Query]) -> list[Plan]:
        """What a loop calls in place of its planner."""
        plans: Future[list[Plan]] = Future()
        # An environment may draw from the process's own generators, which the other episodes are about to use.
        numpy_state, python_state = np.random.get_state(), random.getstate()
        self._waiting.append((skill, queries, plans))
        self._ask_if_all_wait()
        self._turn.wait_for(plans.done)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        return plans.result()

    def _run(self, loop: Callable[[], None]) -> None:
        with self._turn:
            try:
                loop()
            finally:
                self._running -= 1
                self._ask_if_all_wait()

    def _ask_if_all_wait(self) -> None:
        if len(self._waiting) < self._running:
            return
        waiting, self._waiting = self._waiting, []
        for skill in {name for name, _, _ in waiting}:
            asking = [(queries, plans) for name, queries, plans in waiting if name == skill]
            try:
                answers = iter(self._ask(skill, [query for queries, _ in asking for query in queries]))
            except Exception as error:
                for _, plans in asking:
                    plans.set_exception(error)
            else:
                for queries, plans in asking:
                    plans.set_result([next(answers) for _ in queries])
        self._turn.notify_all()


class PlannerInTurns(Planner):
    """Stands in for the `planner` of a `skill`, and starts nothing of its own."""

    def __init__(self, turns: Turns, skill: str, planner: Planner) -> None:
        self._turns, self._skill, self._planner = turns, skill, planner

    def plan(self, queries: Sequence[Query]) -> list[Plan]:
        return self._turns.plan(self._skill, queries)

    def first_states(self) -> list[np.ndarray]:
        return self._planner.first_states()
