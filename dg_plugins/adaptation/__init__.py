"""Adaptation of a trained model to a site without identity labels. docs/adapt.md describes the method."""

from . import keys
from .engine import AdaptationEngine

__all__ = ["AdaptationEngine", "keys"]
