from .backbones.base import Backbone
from .build import build_model, register_model
from .host_hooks import install_host_hooks
from .model import ReIDNet
from .necks.dccd import DCCD

__all__ = ["DCCD", "Backbone", "ReIDNet", "build_model", "register_model"]

install_host_hooks()
