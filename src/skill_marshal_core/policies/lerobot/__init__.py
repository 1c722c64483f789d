"""Runs a LeRobot checkpoint in the runtime `lerobot`."""
