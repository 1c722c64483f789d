"""Thin ROS 2 nodes over `skill_marshal_core`, and a blocking client."""
