"""Objectives: modules from a model's output to named loss terms."""

from .adversary import Adversary
from .base import Objective, Part, TrainingContext
from .identity import IdentityObjective, RegisteredLoss, build_registered_objective
from .memory import PrototypeMemory

__all__ = [
    "Adversary",
    "IdentityObjective",
    "Objective",
    "Part",
    "PrototypeMemory",
    "RegisteredLoss",
    "TrainingContext",
    "build_registered_objective",
]
