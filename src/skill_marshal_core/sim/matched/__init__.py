"""Batches a task of the user's own, which is then called a matched task.

Its features' sources are found by trial against robosuite, its success is its `goal`, and probes check both.
"""
