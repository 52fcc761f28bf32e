"""Retrieval metrics, re-ranking and the evaluator."""

from typing import TYPE_CHECKING

from ..utils.imports import build_lazy_getattr

if TYPE_CHECKING:
    from .metrics import Scores, evaluate

__all__ = ["Scores", "evaluate"]
__getattr__ = build_lazy_getattr(__name__, {"Scores": ".metrics", "evaluate": ".metrics"})
