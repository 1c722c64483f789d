"""The robot's side without ROS: one episode, its cache and outbox, and the bridge's rules. It needs no simulator."""
