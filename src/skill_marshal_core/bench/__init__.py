"""Measures the engines: how fast they are, and how well they agree with stock robosuite."""
