"""Runs tasks in Gymnasium environments, in this interpreter or in a runtime."""
