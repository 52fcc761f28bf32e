"""Inference with trained models: embedding, search, calibration and export."""

from typing import TYPE_CHECKING

from ..utils.imports import build_lazy_getattr

if TYPE_CHECKING:
    from .embedder import Embedder
    from .loading import load

__all__ = ["Embedder", "load"]
__getattr__ = build_lazy_getattr(__name__, {"Embedder": ".embedder", "load": ".loading"})
