"""Resolving `dg.engine`."""

from ..config import Config
from ..errors import UserError
from ..modeling.spec import get_neck_names
from ..registry import ENGINE_REGISTRY, NECK_REGISTRY
from .engine import BaselineEngine


def select_engine(cfg: Config) -> tuple[str, type[BaselineEngine]]:
    """Return the name and the class of the engine for `cfg`.

    Raises:
        UserError: If the engine is unknown or invalid, or is `baseline` while a neck belongs to another method.
    """
    neck_engines = (getattr(NECK_REGISTRY.get(name), "default_engine", None) for name in get_neck_names(cfg))
    default_name = next(filter(None, neck_engines), "baseline")
    name = default_name if cfg.dg.engine == "auto" else cfg.dg.engine
    if name == "baseline" != default_name:
        raise UserError(
            f"The neck of {cfg.model.name} is trained by the {default_name} engine, and the baseline engine was "
            f'requested. Set dg.engine auto, call build_engine("{default_name}", ...), or use a baseline_* model.'
        )
    engine_class = ENGINE_REGISTRY.get(name)
    if not (isinstance(engine_class, type) and issubclass(engine_class, BaselineEngine)):
        raise UserError(f"The engine '{name}' must be a subclass of dg_plugins.BaselineEngine.")
    return name, engine_class


def has_engine(cfg: Config, engine_class: type[BaselineEngine]) -> bool:
    """Return whether the engine for `cfg` is `engine_class` or a subclass of it."""
    return issubclass(select_engine(cfg)[1], engine_class)
