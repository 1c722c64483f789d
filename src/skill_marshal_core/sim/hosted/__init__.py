"""`native` for a task with no batched rules: robosuite's environment hosts the compiled kernel."""
