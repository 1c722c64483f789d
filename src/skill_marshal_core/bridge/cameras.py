"""The newest frame of a real camera: whether it is fresh, and the image that a skill gets of it."""

from __future__ import annotations

from collections import deque

import numpy as np
from PIL import Image

from skill_marshal_core.bridge.encodings import Frame
from skill_marshal_core.bridge.pixels import FrameError
from skill_marshal_core.bridge.profile import CameraSource, Crop

_RATE_SECONDS = 2.0
_LARGE_BYTES = 2**19
"""The shared memory that Fast DDS gives a process by default. It loses many of the messages that are larger."""
_STRETCH = 1.05
"""The factor by which a resize may change an image's shape with no warning."""


class CameraFeed:
    """Keeps a camera's newest frame as it came, and decodes it only when it is read. Times are on a steady clock."""

    def __init__(self, source: CameraSource, max_age: float, max_repeat: float) -> None:
        self.source, self._max_age, self._max_repeat = source, max_age, max_repeat
        self._frame: Frame | None = None
        self._image: np.ndarray | None = None
        self._stamp, self._time, self._changed_at = 0, 0.0, 0.0
        self._restamped = True
        self._counts: deque[tuple[float, int]] = deque()
        self._stretch = 1.0

    def put(self, frame: Frame, time: float, stamp: int, arrival: float, count: int = 1) -> None:
        """Stores the newest of `count` frames that have come.

        Args:
            time: When it was true.
            stamp: Its stamp, or 0 if it has none. A frame with the stamp of the one before is no news.
        """
        self._counts.append((arrival, count))
        while arrival - self._counts[0][0] > _RATE_SECONDS:
            self._counts.popleft()
        self._restamped = not stamp or stamp != self._stamp
        if self._restamped:
            if frame != self._frame:
                self._frame, self._image, self._changed_at = frame, None, time
            self._stamp, self._time = stamp, time

    def fault(self, now: float) -> str:
        """Says that the camera is missing, stale or frozen. Empty if it is live."""
        what = f"the camera on {self.source.topic}"
        if self._frame is None:
            kind = "CompressedImage" if self.source.is_compressed else "Image"
            return f"no {kind} has come on {self.source.topic}"
        if now - self._time > self._max_age:
            if self._restamped:
                is_large = len(self._frame.data) > _LARGE_BYTES
                hint = "; if it still publishes, see 'Large frames' in docs/drivers.md" if is_large else ""
                return f"{what} is stale: its newest frame is older than {self._max_age:g} s{hint}"
            return f"{what} is frozen: its stamp has not changed for {self._max_age:g} s"
        if self._time - self._changed_at > self._max_repeat:
            return f"{what} is frozen, though its stamps are new: no pixel has changed for {self._max_repeat:g} s"
        return ""

    def image(self) -> np.ndarray:
        """The newest frame, cropped, rotated and resized: (height, width, 3) RGB bytes. Raises `FrameError`."""
        assert self._frame is not None
        if self._image is None:
            self._image = self._shape(self._frame)
        return self._image

    def age(self, now: float) -> float | None:
        """Seconds since the newest frame was true, or None if none has come."""
        return None if self._frame is None else now - self._time

    def rate(self, now: float) -> float:
        """The frames that came a second, over the last two seconds."""
        recent = [each for each in self._counts if now - each[0] <= _RATE_SECONDS]
        span = recent[-1][0] - recent[0][0] if recent else 0.0
        return sum(count for _, count in recent[1:]) / span if span > 0 else 0.0

    def doubt(self) -> str:
        """A warning if the resize stretched the last image. Empty if it did not."""
        if 1 / _STRETCH <= self._stretch <= _STRETCH:
            return ""
        factor = max(self._stretch, 1 / self._stretch)
        return f"resize stretches the frames on {self.source.topic} by {factor:.2f}; crop them to its shape"

    def _shape(self, frame: Frame) -> np.ndarray:
        source, (height, width) = self.source, frame.size
        crop = source.crop or Crop.model_construct(top=0, left=0, height=height, width=width)
        box = (crop.left, crop.top, crop.left + crop.width, crop.top + crop.height)
        if box[2] > width or box[3] > height:
            raise FrameError(f"it is {height} by {width} pixels, and the crop needs {box[3]} by {box[2]}")
        rows, columns = crop.height, crop.width
        if source.resize:
            rows, columns = source.resize[::-1] if source.rotate % 180 else source.resize
        # Twice the detail that is kept leaves a JPEG's own scaling unseen.
        image, scale = frame.decode(min(1.0, 2 * max(rows / crop.height, columns / crop.width)))
        left, top, right, bottom = (scale * edge for edge in box)
        image = image.resize((columns, rows), Image.Resampling.BOX, (left, top, right, bottom))
        self._stretch = rows / crop.height / (columns / crop.width)
        return np.asarray(image.rotate(-source.rotate, expand=True).convert("RGB"))
