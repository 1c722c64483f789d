"""Finds keypoints in a camera's image, with three convolutions and a spatial softmax (Levine et al., 2016)."""

from __future__ import annotations

import math

import numpy as np
import torch

from skill_marshal_core.training.graph_builder import GraphBuilder

KEYPOINTS = 16
WORKING_SIDE = 128
"""A longer side is first shrunk to at most this, by averaging, which bounds the time and the memory of training."""
_LAYERS = ((3, 16, 5, 2), (16, 32, 3, 2), (32, KEYPOINTS, 3, 1))
"""The inputs, outputs, kernel and stride of each convolution."""
_CONTRAST = 4.0


class Eye(torch.nn.Module):
    """Maps bytes (n, height, width, 3), as `shrink` gives them, to the x and y of each keypoint: (n, 2 * KEYPOINTS)."""

    grid: torch.Tensor

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self._pool = [math.ceil(side / WORKING_SIDE) for side in size]
        self.layers = torch.nn.ModuleList(torch.nn.Conv2d(*layer, padding=layer[2] // 2) for layer in _LAYERS)
        stride = math.prod(layer[3] for layer in _LAYERS)
        cells = [math.ceil(side // pool / stride) for side, pool in zip(size, self._pool, strict=True)]
        self.register_buffer("grid", torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in cells)))

    def shrink(self, pictures: np.ndarray) -> torch.Tensor:
        """The camera's bytes (n, height, width, 3) at the working size."""
        pooled = torch.nn.functional.avg_pool2d(torch.tensor(pictures).permute(0, 3, 1, 2).float(), self._pool)
        return pooled.round().byte().permute(0, 2, 3, 1).contiguous()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        maps = (pictures.permute(0, 3, 1, 2) / 255 - 0.5) * _CONTRAST
        for number, layer in enumerate(self.layers):
            maps = layer(maps.relu() if number else maps)
        return (maps.flatten(2).softmax(dim=2) @ self.grid).flatten(1)

    @staticmethod
    def scaling() -> dict[str, list[float]]:
        """The `mean` and `std` of the `ImagePort` that feeds what `write` adds."""
        return {"mean": [0.5] * 3, "std": [1 / _CONTRAST] * 3}

    def write(self, graph: GraphBuilder, image: str, prefix: str) -> str:
        """Adds the same steps to `graph`, from its input `image` (1, 3, height, width), and names their result."""
        maps = graph.add("AveragePool", image, kernel_shape=self._pool, strides=self._pool)
        for number, (_, _, kernel, stride) in enumerate(_LAYERS):
            weights = (f"{prefix}.layers.{number}.{part}" for part in ("weight", "bias"))
            maps = graph.add("Relu", maps) if number else maps
            maps = graph.add("Conv", maps, *weights, strides=[stride] * 2, pads=[kernel // 2] * 4)
        shares = graph.add("Softmax", graph.add("Flatten", maps, axis=2), axis=1)
        return graph.add("Flatten", graph.add("MatMul", shares, f"{prefix}.grid"), axis=0)
