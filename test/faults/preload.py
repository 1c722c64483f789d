"""What the process that forks the nodes loads for them. Nothing here touches DDS or a library."""

import ctypes
import gc
import importlib

import numpy as np

from faults import release
from faults.nodes import NODES
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.stock import environment
from skill_marshal_core.sim.stock.world import StockWorld

# With huge pages, the kernel fills the gaps in a heap when it pleases, which the swap drill would take for a leak.
PR_SET_THP_DISABLE = 41
ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))

for node in NODES:
    importlib.import_module(f"skill_marshal_ros.{node}")

# One step of each simulator loads its compiled code, and the policy's.
program = release.first_program()
with Engines(workers=1) as engines:
    engines.choose("native", program.task, 1).engine.warm_up(program)
world = StockWorld(program.task)
world.reset(np.zeros(1, np.int64))
world.step(np.zeros((1, program.task.action_size)), np.ones(1, bool))

# Building a model is most of the cost of an episode, and no drill needs a new one.
environment.load_variant = lambda *_: None
importlib.import_module("skill_marshal_ros.sim_robot").StockWorld = lambda _: world
gc.collect()
gc.freeze()
