"""Carries an observation with its images, which travel on topics of their own and bear its stamp."""

from __future__ import annotations

import array
import functools
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import Image
from skill_marshal import msg

from skill_marshal_core.bridge.pixels import FrameError, unpadded
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.features import ros_name
from skill_marshal_ros import qos

_KEPT = 8
"""How many observations may wait for their images, and how many images of a camera for their observations."""
_IMAGE_REPEAT_SECONDS = 0.2


def image_topic(node: Node, feature: str) -> str:
    """`observation/<feature>`."""
    return f"{node.resolve_topic_name('observation')}/{ros_name(feature)}"


def nanoseconds(stamp: Any) -> int:
    """A message's stamp as one number."""
    return int(stamp.sec * 10**9 + stamp.nanosec)


class ObservationSender:
    """The robot's side: publishes observations and their images, and repeats the last on request."""

    def __init__(self, node: Node) -> None:
        self._node, self._observations = node, node.create_publisher(msg.Observation, "observation", qos.CONTROL)
        self._publishers: dict[str, Any] = {}
        self._observation: Any = None
        self._images: dict[str, Any] = {}
        self._stamp, self._images_sent_at = 0, 0.0

    def offer(self, features: Collection[str]) -> None:
        """Opens the topics of these image features."""
        for name in set(features) - set(self._publishers):
            self._publishers[name] = self._node.create_publisher(Image, image_topic(self._node, name), qos.IMAGES)

    def send(self, images: Mapping[str, np.ndarray], **fields: Any) -> None:
        """Publishes an `Observation` with these `fields`, after its `images`, each (height, width, 3) in RGB."""
        self._observation = msg.Observation(stamp=self.show(images), **fields)
        self._observations.publish(self._observation)

    def show(self, images: Mapping[str, np.ndarray]) -> Any:
        """Publishes images alone, and returns their stamp. A clock that stands still gives each call another."""
        now = self._node.get_clock().now().nanoseconds
        self._stamp = self._stamp + 1 if 0 <= self._stamp - now < 10**6 else now
        stamp = Time(nanoseconds=self._stamp).to_msg()
        self._images = {}
        for name, pixels in images.items():
            height, width, _ = pixels.shape
            data = array.array("B", pixels.tobytes())
            image = self._images[name] = Image(height=height, width=width, encoding="rgb8", step=3 * width, data=data)
            image.header.stamp, image.header.frame_id = stamp, name
        self._publish_images()
        return stamp

    def repeat(self) -> None:
        """Publishes the last observation again, and now and then its images, which a new subscriber has missed."""
        if time.monotonic() - self._images_sent_at > _IMAGE_REPEAT_SECONDS:
            self._publish_images()
        self._observations.publish(self._observation)

    def _publish_images(self) -> None:
        self._images_sent_at = time.monotonic()
        for name, image in self._images.items():
            self._publishers[name].publish(image)


class Sight(NamedTuple):
    """An observation, and the RGB bytes of its images."""

    observation: Any
    images: dict[str, np.ndarray]


class ImageMatcher:
    """The scheduler's side: holds each observation until its images have come, in whichever order.

    `on_image` is called when an image has come, so that `take` may have something new.
    """

    def __init__(self, node: Node, on_image: Callable[[], None]) -> None:
        self._node, self._on_image = node, on_image
        self._topics: dict[str, str] = {}
        self._images: dict[str, dict[int, Any]] = {}
        self._waiting: deque[Any] = deque(maxlen=_KEPT)
        self._newest: Any = None

    def expect(self, features: Collection[str]) -> None:
        """Forgets all that has come, and from now on matches the images of these features."""
        self._images, self._newest = {name: {} for name in sorted(features)}, None
        self._waiting.clear()
        for name in set(features) - set(self._topics):
            topic, receive = image_topic(self._node, name), functools.partial(self._receive, name)
            self._topics[name] = self._node.create_subscription(Image, topic, receive, qos.IMAGES).topic_name

    def put(self, observation: Any) -> None:
        """Takes in an observation, unless it or a later one has come already.

        Raises:
            MarshalError: It has the stamp of the one before, so their images cannot be told apart.
        """
        if (before := self._newest) is not None:
            if observation.step <= before.step:
                return
            if self._images and observation.stamp == before.stamp:
                raise MarshalError(
                    Code.BAD_PARAMETER,
                    f"the observations of steps {before.step} and {observation.step} have the same stamp; "
                    "give each its own, and give that to its images",
                )
        self._newest = observation
        self._waiting.append(observation)

    def take(self) -> Sight | None:
        """The newest observation that has all its images, if any. Older ones are dropped.

        Raises:
            MarshalError: One of its images is not `rgb8`, or is malformed.
        """
        for observation in reversed(self._waiting):
            if not self._lacking(observation):
                while self._waiting.popleft() is not observation:
                    pass
                stamp = nanoseconds(observation.stamp)
                images = {name: self._pixels(name, came[stamp]) for name, came in self._images.items()}
                return Sight(observation, images)
        return None

    def missing(self) -> str:
        """Names an image that an observation is waiting for, with the likely cause. Empty if there is none."""
        for observation in self._waiting:
            for name in self._lacking(observation):
                if self._images[name]:
                    hint = "those that came have other stamps than the observation"
                elif self._node.count_publishers(self._topics[name]):
                    hint = "its publisher must be reliable, and send an image with each observation"
                else:
                    hint = "nothing publishes there"
                return f"the image '{name}' of step {observation.step} did not come on {self._topics[name]}: {hint}"
        return ""

    def _lacking(self, observation: Any) -> list[str]:
        return [name for name, came in self._images.items() if nanoseconds(observation.stamp) not in came]

    def _receive(self, name: str, image: Any) -> None:
        if (came := self._images.get(name)) is not None:
            came[nanoseconds(image.header.stamp)] = image
            if len(came) > _KEPT:
                del came[next(iter(came))]
            self._on_image()

    def _pixels(self, name: str, image: Any) -> np.ndarray:
        try:
            if image.encoding != "rgb8":
                raise FrameError(f"its encoding is '{image.encoding}', and must be rgb8")
            return unpadded(image, 3)
        except FrameError as error:
            cause = f"the image '{name}' on {self._topics[name]} cannot be read: {error}"
            raise MarshalError(Code.BAD_PARAMETER, cause) from None
