"""The robot's side without ROS: one episode, and the cache that lets it boot alone. It needs no simulator."""
