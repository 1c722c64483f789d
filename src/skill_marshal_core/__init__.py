"""Probe, judge and store skill updates. Nothing in this package imports ROS."""

__version__ = "0.1.0"
