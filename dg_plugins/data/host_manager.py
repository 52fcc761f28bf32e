"""Extensions of torchreid's own classes, installed on import.

`ImageDataManager` accepts directories and CSV files as sources and targets, and `Engine.run` rejects a target with no
valid match before it trains. A registry entry cannot provide the first: a path's split and its leak checks depend on
the other entries, which only the data manager knows.
"""

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

from .. import host
from ..config import apply_settings
from ..registry import DATASET_REGISTRY
from .host_datasets import build_host_config, convert_dataset
from .records import Dataset, Record, Split
from .resolution import HOST_PREFIX, get_short_names, resolve_entries
from .selection import check_target, select_data

_host_init, _host_run = host.ImageDataManager.__init__, host.Engine.run


def check_host_targets(datamanager: Any) -> None:
    """Raise a `UserError` if a target of torchreid's `datamanager` has no query with a match from another camera."""
    for name, subsets in getattr(datamanager, "test_dataset", {}).items():
        query, gallery = (
            [Record(str(item[0]), str(item[1]), str(item[2])) for item in subsets[key]] for key in ("query", "gallery")
        )
        check_target(name, Dataset([Split(query=query, gallery=gallery)]))


@functools.wraps(_host_init)
def _initialize_manager(*args: Any, **kwargs: Any) -> None:
    call = inspect.signature(_host_init).bind(*args, **kwargs)
    sources, targets = (_list_entries(call.arguments.get(key)) for key in ("sources", "targets"))
    if all(entry in host.DATASETS for entry in sources + targets):
        _host_init(*args, **kwargs)
        return
    targets = sources if call.arguments.get("targets") is None else targets
    call.arguments.update(sources=sources, targets=targets)
    with _register_temporarily(_build_factories(sources, targets, call.arguments)):
        _host_init(*call.args, **call.kwargs)


@functools.wraps(_host_run)
def _run_engine(self: Any, *args: Any, **kwargs: Any) -> Any:
    if type(self).test is host.Engine.test and type(self)._evaluate is host.Engine._evaluate:  # Else, another protocol.
        check_host_targets(self.datamanager)
    return _host_run(self, *args, **kwargs)


def _list_entries(entries: Any) -> list[str]:
    return [os.fspath(entry) for entry in ([entries] if isinstance(entries, str | os.PathLike) else entries or [])]


def _build_factories(sources: list[str], targets: list[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Select the data of the paths and `dg_` names as `dg-reid train` does, and return a factory for each."""
    sources, targets = ([entry for entry in entries if _is_package_entry(entry)] for entries in (sources, targets))
    cfg = apply_settings(build_host_config(**options), {"data.sources": sources, "data.targets": targets})
    selection = select_data(cfg, training=bool(sources))
    for note in selection.notes:
        print(note)
    resolved = dict(zip(targets + sources, resolve_entries(targets + sources, cfg)))
    unique_entries = list(dict.fromkeys(resolved.values()))
    names = dict(zip(unique_entries, get_short_names(unique_entries)))
    factories = {}
    for entry, resolved_entry in resolved.items():
        train = selection.sources.get(name := names[resolved_entry], Split()).train
        target = selection.targets.get(name, Dataset([Split()]))
        dataset = target._replace(splits=[target.splits[0]._replace(train=train or target.splits[0].train)])
        factories[entry] = functools.partial(convert_dataset, entry, dataset)
    return factories


def _is_package_entry(entry: str) -> bool:
    """Return whether `entry` is a path or a `dg_` name, as opposed to a data set that torchreid loads."""
    return entry not in host.DATASETS or (
        entry.startswith(HOST_PREFIX) and entry.removeprefix(HOST_PREFIX) in DATASET_REGISTRY
    )


@contextlib.contextmanager
def _register_temporarily(factories: Mapping[str, Any]) -> Iterator[None]:
    registered = host.DATASETS.copy()
    host.DATASETS.update(factories)
    try:
        yield
    finally:
        host.DATASETS.clear()
        host.DATASETS.update(registered)


host.ImageDataManager.__init__ = _initialize_manager
host.Engine.run = _run_engine
