"""Renders a task's cameras with the very pixels of robosuite's own observations. See `docs/cameras.md`."""
