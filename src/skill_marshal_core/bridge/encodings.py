"""Decodes what camera drivers send into RGB, with the colours that `cv_bridge` and `image_transport` give."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from skill_marshal_core.bridge.pixels import (
    ENCODINGS,
    MOSAICS,
    PACKED,
    YUV_420,
    YUV_422,
    FrameError,
    check_size,
    unpadded,
)
from skill_marshal_core.errors import unknown

_BT_601 = np.array([[1.164, 0.0, 1.596], [1.164, -0.391, -0.813], [1.164, 2.018, 0.0]])
"""From Y, U and V to R, G and B, where black is (16, 128, 128)."""
_YUV_TO_RGB = tuple(np.column_stack([_BT_601, -_BT_601 @ [16, 128, 128]]).flat)


class Picture(NamedTuple):
    """A decoded frame, in RGB or grey, with `scale` pixels along a side for each of the frame's."""

    image: Image.Image
    scale: float = 1.0


class RawFrame(NamedTuple):
    """The fields of a `sensor_msgs/Image`. `step` is the bytes from one row to the next, padding included."""

    encoding: str
    height: int
    width: int
    step: int
    data: Any
    big_endian: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width, or a `FrameError`."""
        check_size(self.height, self.width)
        return self.height, self.width

    def decode(self, detail: float = 1.0) -> Picture:
        """The frame's picture, or a `FrameError`. `detail` is as for `CompressedFrame`, and saves nothing here."""
        _check_encoding(self.encoding)
        if order := YUV_422.get(self.encoding):
            samples = unpadded(self, 2)
            luma, chroma = samples[..., order.index("y")], samples[..., order.index("u")]
            return _from_yuv(luma, chroma[:, ::2], chroma[:, 1::2])
        if order := YUV_420.get(self.encoding):
            planes = unpadded(self._replace(height=self.height + (self.height + 1) // 2), 1)[..., 0]
            luma, chroma = np.split(planes, [self.height])
            return _from_yuv(luma, chroma[:, order.index("u") :: 2], chroma[:, order.index("v") :: 2])
        kind, depth = self.encoding.rstrip("0123456789"), 2 if self.encoding.endswith("16") else 1
        order = PACKED.get(kind, "L")
        samples = unpadded(self, len(order) * depth)[..., 0 if self.big_endian else depth - 1 :: depth]
        if kind in MOSAICS:
            return _from_mosaic(samples[..., 0], kind)
        mode, size = "RGB" if kind in PACKED else "L", (self.width, self.height)
        return Picture(Image.frombytes(mode, size, np.ascontiguousarray(samples).data, "raw", order))


class CompressedFrame(NamedTuple):
    """The fields of a `sensor_msgs/CompressedImage`. `format` is as `jpeg`, or `rgb8; jpeg compressed bgr8`."""

    format: str
    data: Any

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width, or a `FrameError`."""
        return self._read(Picture).image.size[::-1]

    def decode(self, detail: float = 1.0) -> Picture:
        """The frame's picture, or a `FrameError`. A JPEG is decoded faster at a lower scale, down to `detail`."""
        stored = self._stored_encoding()

        def load(image: Image.Image) -> Picture:
            if (kind := stored.rstrip("0123456789")) in MOSAICS:
                return _from_mosaic(np.asarray(_eight_bits(image).convert("L")), kind)
            width = image.width
            drafted = image.draft(None, (math.ceil(width * detail), math.ceil(image.height * detail)))
            image = _eight_bits(image).convert("RGB")
            # OpenCV wrote the file, and takes whatever it is given for BGR.
            image = Image.merge("RGB", image.split()[::-1]) if stored.startswith("rgb") else image
            return Picture(image, drafted[1][2] / width if drafted else 1.0)

        return self._read(load)

    def _stored_encoding(self) -> str:
        """The encoding of the pixels that were compressed: the format's last word, or else its first."""
        original, _, rest = self.format.partition(";")
        if "compressed" not in rest:
            return "bgr8"
        _check_encoding(stored := rest.partition("compressed")[2].strip() or original.strip())
        return stored

    def _read(self, load: Callable[[Image.Image], Picture]) -> Picture:
        try:
            image = Image.open(io.BytesIO(self.data), formats=("JPEG", "PNG", "TIFF"))
            check_size(image.height, image.width)
            return load(image)
        except Image.UnidentifiedImageError:
            raise FrameError(f"it is no JPEG, PNG or TIFF picture; its format is '{self.format}'") from None
        except FrameError:
            raise
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise FrameError(f"it is damaged: {error}") from None


Frame = RawFrame | CompressedFrame


def _check_encoding(encoding: str) -> None:
    if encoding not in ENCODINGS:
        raise FrameError(f"it has an {unknown('encoding', encoding, ENCODINGS)}")


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow would clip a grey image of 16 bits, and not scale it."""
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image


def _from_yuv(*planes: np.ndarray) -> Picture:
    if planes[0].shape[1] % 2:
        raise FrameError("its width is odd, though each pair of its pixels shares a colour")
    size = planes[0].shape[1], planes[0].shape[0]
    bands = [Image.fromarray(np.ascontiguousarray(each)).resize(size, Image.Resampling.NEAREST) for each in planes]
    return Picture(Image.merge("RGB", bands).convert("RGB", _YUV_TO_RGB))


def _from_mosaic(mosaic: np.ndarray, kind: str) -> Picture:
    """Makes one pixel of each 2 by 2 cell, whose colours `kind` names row by row."""
    if any(side % 2 for side in mosaic.shape):
        raise FrameError("its height or width is odd, though a Bayer pattern repeats every two pixels")
    cells: dict[str, list[Image.Image]] = {"r": [], "g": [], "b": []}
    for place, colour in enumerate(kind.removeprefix("bayer_")):
        cells[colour].append(Image.fromarray(np.ascontiguousarray(mosaic[place // 2 :: 2, place % 2 :: 2])))
    return Picture(Image.merge("RGB", [*cells["r"], Image.blend(cells["g"][0], cells["g"][1], 0.5), *cells["b"]]), 0.5)
