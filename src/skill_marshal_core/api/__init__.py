"""How callers ask: one set of requests for Python, the command line's socket and ROS."""
