"""Heads: modules from a backbone's feature maps to a list of embeddings."""

from . import pooling
from .base import Head, StageOutputs

__all__ = ["Head", "StageOutputs", "pooling"]
