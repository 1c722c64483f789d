"""The quality of service of every topic."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

HISTORY = QoSProfile(depth=1000, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""Decisions, episodes and static transforms: a late subscriber gets the last thousand."""

LATCHED = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""The release and the statuses: a late subscriber gets the current one."""

CONTROL = QoSProfile(depth=10, reliability=ReliabilityPolicy.RELIABLE)
"""Commands, the robot's observations, and diagnostics."""

IMAGES = QoSProfile(depth=4, reliability=ReliabilityPolicy.RELIABLE)
"""An observation's images. A large one travels in many pieces, and at best effort one lost piece would lose it."""

REQUESTS = QoSProfile(depth=1000, reliability=ReliabilityPolicy.RELIABLE)
"""Services and goals. ROS's default depth of 10 would drop most of a burst, with no word."""

REPLIES = QoSProfile(depth=10, reliability=ReliabilityPolicy.RELIABLE, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""The governor's replies to one robot. The first is sent before the two have discovered each other."""

NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Observations and poses, as they are read. It fits any publisher, and never works through a backlog."""

SENSOR = QoSProfile(depth=500, reliability=ReliabilityPolicy.BEST_EFFORT)
"""Joint states and tf, as they are read. Several publishers may each send a part, and a fast one must leave room."""

CAMERA = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
"""A camera's frames, as they are read: ROS's profile for sensor data, with room to count those of a fast camera."""
