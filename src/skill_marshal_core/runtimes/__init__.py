"""Runs code whose packages cannot share our environment, in an interpreter that the machine's settings name."""
