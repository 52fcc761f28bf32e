"""Re-identification that generalizes to unseen cameras. Importing this registers its components with torchreid."""

from typing import TYPE_CHECKING

from .adaptation import AdaptationEngine
from .config import Affects, Key, add_dg_config, load_config
from .data import Record, Split, host_datasets, host_manager  # noqa: F401  # The modules extend torchreid.
from .engine import BaselineEngine, Hook, build_engine
from .errors import UserError
from .evaluation import Scores, evaluate
from .experiments.adaptation import adapt
from .experiments.launch import train
from .experiments.scoring.nuisance import probe_model
from .experiments.scoring.retrieval import evaluate_model
from .inference import Embedder, load
from .inference.third_party_onnx import OnnxPreprocessing
from .losses import Prediction, cane_loss
from .methods import ADINEngine, DCCDNEngine
from .modeling import DCCD, Backbone, build_model, register_model
from .modeling.heads import Head, StageOutputs
from .modeling.necks.base import MultiViewNeck, Neck
from .modeling.output import Output
from .objectives import Objective, TrainingContext
from .registry import (
    BACKBONE_REGISTRY,
    DATASET_REGISTRY,
    ENGINE_REGISTRY,
    HEAD_REGISTRY,
    HOOK_REGISTRY,
    LOSS_REGISTRY,
    NECK_REGISTRY,
)
from .utils.imports import build_lazy_getattr
from .version import __version__

if TYPE_CHECKING:
    from .inference.gallery.resident import Gallery

__all__ = [
    "BACKBONE_REGISTRY",
    "DATASET_REGISTRY",
    "DCCD",
    "ENGINE_REGISTRY",
    "HEAD_REGISTRY",
    "HOOK_REGISTRY",
    "LOSS_REGISTRY",
    "NECK_REGISTRY",
    "ADINEngine",
    "AdaptationEngine",
    "Affects",
    "Backbone",
    "BaselineEngine",
    "DCCDNEngine",
    "Embedder",
    "Gallery",
    "Head",
    "Hook",
    "Key",
    "MultiViewNeck",
    "Neck",
    "Objective",
    "OnnxPreprocessing",
    "Output",
    "Prediction",
    "Record",
    "Scores",
    "Split",
    "StageOutputs",
    "TrainingContext",
    "UserError",
    "__version__",
    "adapt",
    "add_dg_config",
    "build_engine",
    "build_model",
    "cane_loss",
    "evaluate",
    "evaluate_model",
    "load",
    "load_config",
    "probe_model",
    "register_model",
    "train",
]
__getattr__ = build_lazy_getattr(__name__, {"Gallery": ".inference.gallery.resident"})  # It imports faiss.
