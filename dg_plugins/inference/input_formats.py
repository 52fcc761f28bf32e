"""The float32 RGB inputs [B, 3, H, W] that trackers feed to an ONNX model."""

from typing import NamedTuple

import numpy as np


class InputFormat(NamedTuple):
    """The per-channel normalization `(pixels / 255 - mean) / std` that a tracker applies."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert uint8 RGB [B, H, W, 3] to this format."""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        return (pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255 - mean) / std


INPUT_FORMATS = {
    "ultralytics": InputFormat((0, 0, 0), (1, 1, 1)),
    "boxmot": InputFormat((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
