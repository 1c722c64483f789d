"""The bridge without ROS: turns standard robot messages into features, and actions into commands."""
