"""Compositions, and the batched phase machine that runs them in probes and on the robot."""
