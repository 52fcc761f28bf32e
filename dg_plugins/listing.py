"""The names that a config can select: shipped configs, models, data sets and other registered components."""

import functools
import hashlib
import importlib.util
import inspect
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import registry
from .config import Config
from .config.loading import CONFIG_DIRECTORY
from .data import Dataset, Split
from .errors import UserError
from .startup import import_package, is_package_imported
from .utils.files import get_cached_directory, read_json, write_json

Item = dict[str, Any]  # Has at least `name` and `summary`.

_REGISTRIES = {
    "backbones": registry.BACKBONE_REGISTRY,
    "necks": registry.NECK_REGISTRY,
    "heads": registry.HEAD_REGISTRY,
    "hooks": registry.HOOK_REGISTRY,
    "losses": registry.LOSS_REGISTRY,
    "engines": registry.ENGINE_REGISTRY,
}
KINDS = ("configs", "models", "datasets", *_REGISTRIES, "transforms")
_CACHE_NAME = "components.json"


def list_configs(cfg: Config) -> list[Item]:
    """Return the shipped configs, each with the first paragraph of its leading comment as the summary."""
    items = []
    for path in CONFIG_DIRECTORY.rglob("*.yml"):
        lines = itertools.takewhile(lambda line: line.startswith("# "), path.read_text(encoding="utf-8").splitlines())
        name = path.relative_to(CONFIG_DIRECTORY).with_suffix("").as_posix()
        items.append({"name": name, "summary": " ".join(line[2:].strip() for line in lines)})
    return sorted(items, key=lambda item: (item["name"].count("/") > 1, item["name"]))


def list_datasets(cfg: Config) -> list[Item]:
    """Return the registered data sets, each with whether it is `present` under `data.root`."""
    from .data.datasets import BENCHMARKS, get_data_root

    root, items = get_data_root(cfg), []
    for name in sorted(registry.DATASET_REGISTRY):
        loader = registry.DATASET_REGISTRY.get(name)
        if name in BENCHMARKS:
            path = BENCHMARKS[name].find_directory(root)
            is_present, summary = path is not None, str(path or BENCHMARKS[name].home)
        elif _unwrap_partial(loader).__module__.startswith(f"{__package__}."):
            is_present, summary = True, "generated on first use"
        else:
            is_present, summary = _probe_dataset(loader, cfg)
        items.append({"name": name, "present": is_present, "summary": summary})
    return items


def list_items(kind: str, cfg: Config) -> list[Item]:
    """Return the items of `kind`, which is one of `KINDS`."""
    if kind in _LIVE_LISTINGS:
        return _LIVE_LISTINGS[kind](cfg)
    return (_list_components() if is_package_imported() else _read_cached_components())[kind]


_LIVE_LISTINGS = {"configs": list_configs, "datasets": list_datasets}


def _list_components() -> dict[str, list[Item]]:
    """Return the items of each kind that depends only on the imported code."""
    import_package()
    from . import host
    from .data.transforms import TRANSFORMS
    from .modeling.spec import MODEL_ALIASES, ModelSpec

    models = [
        {"name": f"{method}_{backbone}", "summary": ""}
        for method in sorted({*registry.HEAD_REGISTRY, *MODEL_ALIASES})
        for backbone in sorted(registry.BACKBONE_REGISTRY)
    ]
    host_names = sorted(name for name in host.MODELS if not ModelSpec.from_name(name))
    return {
        "models": models + [{"name": name, "summary": "from torchreid's registry"} for name in host_names],
        "transforms": [{"name": name, "summary": ""} for name in sorted(TRANSFORMS)],
    } | {
        kind: [{"name": name, "summary": _get_summary(table.get(name))} for name in sorted(table)]
        for kind, table in _REGISTRIES.items()
    }


@functools.cache
def _read_cached_components() -> dict[str, list[Item]]:
    """Return `_list_components()` for a process without plugins, from a cache whose key is the source code."""
    key = f"{_hash_source(__package__)} {_hash_source('torchreid')} {sys.flags.optimize}"  # -OO removes the summaries.
    try:
        cache_directory = get_cached_directory(
            "listing", key, lambda directory: write_json(directory / _CACHE_NAME, _list_components())
        )
        return read_json(cache_directory / _CACHE_NAME)
    except (OSError, UserError):  # The cache is read-only or corrupt.
        return _list_components()


def _hash_source(package_name: str) -> str:
    """Return the SHA-256 of the Python files of a top-level package, without importing it."""
    spec, digest = importlib.util.find_spec(package_name), hashlib.sha256()
    for directory in (spec and spec.submodule_search_locations) or ():
        for path in sorted(Path(directory).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _probe_dataset(loader: Callable[..., Any], cfg: Config) -> tuple[bool, str]:
    """Return whether a plugin's data set lists images that all exist, and its summary or the reason why not."""
    try:
        loaded = loader(cfg)
        subsets = loaded.splits[0] if isinstance(loaded, Dataset) else loaded if isinstance(loaded, Split) else [loaded]
        exists = [Path(record.path).is_file() for subset in subsets for record in subset]
    except Exception as error:  # A plugin can report missing data with any exception type.
        return False, f"{type(error).__name__}: {error}".splitlines()[0]
    if exists and all(exists):
        return True, _get_summary(loader)
    return False, f"{sum(exists)} of its {len(exists)} images exist"


def _get_summary(component: Callable[..., Any]) -> str:
    return inspect.cleandoc(_unwrap_partial(component).__doc__ or "").partition("\n")[0]


def _unwrap_partial(component: Callable[..., Any]) -> Callable[..., Any]:
    return component.func if isinstance(component, functools.partial) else component
