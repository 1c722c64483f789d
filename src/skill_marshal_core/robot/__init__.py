"""The robot's side without ROS: one episode, its cache and its outbox. It needs no simulator."""
