"""Selecting and constructing an engine, for a config or for the objects of a torchreid script."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torchvision import transforms

from ..config import Config, Settings, apply_settings, flatten_config, get_default_config
from ..config.checks import check_config, get_changed_settings
from ..config.keys import KEYS, Affects, get_keys
from ..config.provenance import get_provenance
from ..errors import UserError
from ..modeling import ReIDNet
from ..modeling.rebuilding import check_optimizer_parameters
from ..modeling.spec import MODEL_ALIASES
from ..plugins import load_plugins
from .engine import BaselineEngine
from .key_usage import check_unused_keys, iter_explicit_settings
from .optim import align_state_layout
from .run_io import RunIO
from .selection import select_engine

# Only this package's own data loader implements these.
_LOADER_KEYS = ("dg.train.strong_transforms", "dg.train.steps_per_epoch", "dg.data.held_out_cameras")


def build_engine(
    name: str,
    datamanager: Any,
    model: nn.Module,
    optimizer: Optimizer | None,
    scheduler: Any = None,
    cfg: Config | None = None,
    *,
    use_gpu: bool = True,
    label_smooth: bool | None = None,
    margin: float | None = None,
    weight_t: float | None = None,
    weight_x: float | None = None,
) -> BaselineEngine:
    """Return an engine for torchreid's own objects, in place of `ImageSoftmaxEngine` or `ImageTripletEngine`.

    Args:
        name: `baseline`, `dccdn`, `adin`, another registered engine, or `auto` for the one that the model's neck needs.
        datamanager: An `ImageDataManager`. Each source is a domain; with one source, each camera is.
        model: A model from `torchreid.models.build_model`, on its device. A `DataParallel` is unwrapped.
        optimizer: The model's optimizer. Objectives' parameters follow the learning rate of its last group.
        scheduler: Stepped after each epoch.
        cfg: Provides the `dg` and `loss` keys. None selects their defaults.
        use_gpu: Accepted as by torchreid's engines. Training uses the device that `model` is on.
        label_smooth: Overrides `loss.softmax.label_smooth`.
        margin: Overrides `loss.triplet.margin`.
        weight_t: Overrides `loss.triplet.weight_t`.
        weight_x: Overrides `loss.triplet.weight_x`, which is 1 without `cfg`.

    Raises:
        UserError: If the engine does not support the model or the data, a key has no effect, or `optimizer` does not
            hold the model's parameters.
    """
    load_plugins()
    if getattr(datamanager, "data_type", None) != "image":
        raise UserError("build_engine takes (name, datamanager, model, optimizer), with torchreid's ImageDataManager.")
    is_wrapped = isinstance(model, nn.DataParallel)
    network = model.module if isinstance(model, nn.DataParallel) else model
    if is_wrapped and len(getattr(model, "device_ids", ())) > 1:
        print("DataParallel loses buffer updates, so one GPU is used. For several, run dg-reid train under torchrun.")
    options = {"softmax.label_smooth": label_smooth, "triplet.margin": margin, "triplet.weight_t": weight_t}
    options["triplet.weight_x"] = 1.0 if weight_x is None and cfg is None else weight_x
    overrides = {f"loss.{key}": value for key, value in options.items() if value is not None}
    cfg = _derive_config(cfg or get_default_config(), overrides | {"dg.engine": name}, datamanager, network)
    if isinstance(network, ReIDNet):
        network.reconfigure(cfg, network.num_domains)
        apply_settings(cfg, network.spec.settings)
    if optimizer is not None:
        _check_optimizer(optimizer, network)
    engine = create_engine(cfg, datamanager, network, optimizer, scheduler)
    engine.run_io = RunIO(engine, "module." if is_wrapped else "")
    return engine


def create_engine(
    cfg: Config, datamanager: Any, model: nn.Module, optimizer: Optimizer | None = None, scheduler: Any = None
) -> BaselineEngine:
    """Construct the engine that `cfg` selects. Without `optimizer`, it builds the one that `cfg` describes."""
    model.to(memory_format=torch.channels_last)
    if cfg.dg.train.compile:
        for module in model.backbone.stages if isinstance(model, ReIDNet) else [model]:
            module.compile(dynamic=False)  # The stages share their code, so their shapes would count as dynamic.
    engine = select_engine(cfg)[1](cfg, datamanager, model)
    engine.configure_optimizers(optimizer, scheduler)
    align_state_layout(engine.optimizer)
    return engine


def _derive_config(user_cfg: Config, overrides: Settings, datamanager: Any, model: nn.Module) -> Config:
    """Return `user_cfg` with the settings that `datamanager` and `model` determine."""
    changed = get_changed_settings(user_cfg)
    if unsupported := [key for key in _LOADER_KEYS if key in changed]:
        raise UserError(f"{unsupported[0]} has no effect on torchreid's data manager. Remove it, or use dg-reid train.")
    explicit_keys = {key for key, _ in iter_explicit_settings(user_cfg) if key.startswith("dg.")}
    settings = {key: value for key, value in flatten_config(user_cfg).items() if key.startswith(("dg.", "loss."))}
    architecture_keys = get_keys(Affects.ARCHITECTURE)
    if isinstance(model, ReIDNet):
        settings |= model.spec.settings
        settings |= {key: value for key, value in changed.items() if key in architecture_keys and key.startswith("dg.")}
    elif keys := sorted(explicit_keys & architecture_keys):
        raise UserError(f"{keys[0]} has no effect on torchreid's {type(model).__name__}. Use a baseline_* model.")
    elif overrides["dg.engine"] in MODEL_ALIASES:
        name = overrides["dg.engine"]
        raise UserError(
            f"The {name} engine needs a model with its neck. Prefix the model's name with '{name}_', as in "
            f"torchreid.models.build_model('{name}_resnet50', ...)."
        )
    if getattr(model, "loss", None) == "triplet":
        settings["loss.name"] = "triplet"
    settings = {key: value for key, value in settings.items() if key in KEYS}
    cfg = apply_settings(get_default_config(), settings | _get_data_settings(datamanager) | overrides)
    get_provenance(cfg).override_keys = explicit_keys
    check_config(cfg)
    check_unused_keys(cfg)
    return cfg


def _get_data_settings(datamanager: Any) -> Settings:
    settings = {"data.height": datamanager.height, "data.width": datamanager.width}
    settings |= {"data.sources": datamanager.sources, "data.targets": datamanager.targets}
    for transform in getattr(datamanager.transform_te, "transforms", ()):
        if isinstance(transform, transforms.Normalize):
            settings |= {"data.norm_mean": list(transform.mean), "data.norm_std": list(transform.std)}
    return settings


def _check_optimizer(optimizer: Optimizer, model: nn.Module) -> None:
    check_optimizer_parameters(optimizer)
    optimized = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if optimized.isdisjoint(model.parameters()):
        raise UserError("The optimizer holds none of the model's parameters. Create it from this model.")
