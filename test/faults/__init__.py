"""Drills that do each fault to real nodes, and then audit what is left. `make faults` runs them all."""
