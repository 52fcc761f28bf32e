"""Conversion of bounding boxes to pixel ranges of a frame."""

import numpy as np

DEFAULT_MAX_CROPS = 32  # Per tracklet.


def clip_boxes(xyxy: np.ndarray, height: int, width: int) -> np.ndarray:
    """Round boxes to whole pixels and clip them to a frame, so that each crop is `frame[y1:y2, x1:x2]`.

    Args:
        xyxy: [N, 4] zero-based pixel coordinates (x1, y1, x2, y2), of which x2 and y2 are exclusive.
        height: The frame's height.
        width: The frame's width.

    Returns:
        int64 [N, 4], with 0 <= x1 <= x2 <= `width` and 0 <= y1 <= y2 <= `height`. A box that lies outside the frame,
        is inverted or has a non-finite coordinate has zero area: x1 == x2 or y1 == y2.
    """
    finite_boxes = np.where(np.isfinite(xyxy).all(axis=1, keepdims=True), xyxy, 0)
    boxes = np.clip(np.rint(finite_boxes), 0, [width, height, width, height]).astype(np.int64)
    boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
    return boxes
