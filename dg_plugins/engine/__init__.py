"""The torchreid engine that runs objectives and hooks. It names no method."""

from .build import build_engine
from .engine import BaselineEngine
from .hooks import Hook

__all__ = ["BaselineEngine", "Hook", "build_engine"]
