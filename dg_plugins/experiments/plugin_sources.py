"""Digests of the source code of the plugins that a run uses."""

import ast
import hashlib
import inspect
import site
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from .. import host, registry
from ..config import Config, flatten_config
from ..plugins import FRAMEWORK_PACKAGES, import_plugin


def compute_plugin_digests(cfg: Config, plugins: Sequence[str]) -> dict[str, str]:
    """Return a source digest by module name, for `plugins` and for the modules that define the components in `cfg`.

    A digest covers the module and, recursively, the modules that it imports from its own source tree.

    Args:
        cfg: The run's config.
        plugins: The values of `--plugin`.
    """
    modules = {*map(import_plugin, plugins), *_iter_component_modules(cfg)}
    digests = {}
    for module in sorted(modules, key=lambda module: module.__name__):
        path = Path(getattr(module, "__file__", None) or "")
        if path.is_file() and module.__name__.partition(".")[0] not in FRAMEWORK_PACKAGES:
            file_digests = [hashlib.sha256(file.read_bytes()).digest() for file in _find_source_files(module, path)]
            digests[module.__name__] = hashlib.sha256(b"".join(file_digests)).hexdigest()[:16]
    return digests


def _iter_component_modules(cfg: Config) -> Iterator[ModuleType]:
    """Yield the defining module of each registered component whose name is a config value or part of `model.name`."""
    values = [
        item for value in flatten_config(cfg).values() for item in (value if isinstance(value, list) else [value])
    ]
    components = [host.MODELS.get(cfg.model.name)] + [
        table.get(name)
        for table in vars(registry).values()
        if isinstance(table, registry.Registry)
        for name in table
        if name in values or f"_{name}_" in f"{cfg.model.name}_"
    ]
    for component in filter(None, components):
        if module := inspect.getmodule(getattr(component, "func", component)):  # `func` unwraps a functools.partial.
            yield module


def _find_source_files(module: ModuleType, path: Path) -> list[Path]:
    """Return `path` and the files that it imports, directly or indirectly, from below its `sys.path` entry."""
    import_root = path.parents[module.__name__.count(".") + (path.stem == "__init__")]
    is_installed = str(import_root) in (*site.getsitepackages(), site.getusersitepackages())
    package_name = module.__name__.partition(".")[0]
    files = [path]
    for file in files:  # The list is the queue of a breadth-first search.
        for name in _iter_imported_names(file, file.parent.relative_to(import_root).parts):
            if name[0] in FRAMEWORK_PACKAGES or (is_installed and name[0] != package_name):
                continue
            base = import_root.joinpath(*name)
            files += [
                item for item in (base.with_suffix(".py"), base / "__init__.py") if item.is_file() and item not in files
            ]
    return files


def _iter_imported_names(file: Path, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the absolute name, split at its dots, of everything that `file` imports, and of each parent package."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # A compiled extension, or a module that is never imported at run time.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            names = [(*parent, *(node.module.split(".") if node.module else ()), alias.name) for alias in node.names]
        else:
            continue
        yield from (name[:length] for name in names for length in range(1, len(name) + 1))
