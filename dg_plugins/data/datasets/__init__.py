"""Loaders of the public benchmarks and the demo sites. Importing this registers them."""

from . import cuhk, demo, large, small, vehicles
from .base import BENCHMARKS, get_data_root

__all__ = ["BENCHMARKS", "cuhk", "demo", "get_data_root", "large", "small", "vehicles"]
