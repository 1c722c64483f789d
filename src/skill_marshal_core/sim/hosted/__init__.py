"""Runs `native` on a task that cannot be batched, which is called a hosted task.

robosuite's own environment gives the features, reward and success, and calls the compiled kernel for its substeps.
"""
