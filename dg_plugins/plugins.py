"""Importing plugins from files, modules and entry points."""

import contextlib
import importlib
import importlib.metadata
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from .errors import UserError
from .startup import import_package

FRAMEWORK_PACKAGES = {"dg_plugins", "torchreid", "torch", "torchvision", "timm"}  # All other code counts as a plugin.
# The distribution name and version for each entry point that was processed, or None if it did not load.
_ENTRY_POINT_VERSIONS: dict[str, tuple[str, str] | None] = {}


def load_plugins(plugins: Iterable[str] = ()) -> None:
    """Import the installed packages' `dg_plugins` entry points, then each `.py` file or module in `plugins`.

    An entry point that fails is reported once on standard error and skipped, since the caller may not need it.

    Raises:
        UserError: If an item of `plugins` is missing, or raises an exception on import.
    """
    for entry_point in importlib.metadata.entry_points(group="dg_plugins"):
        if entry_point.value not in _ENTRY_POINT_VERSIONS:
            _load_entry_point(entry_point)
    for plugin in plugins:
        import_plugin(plugin)


def get_installed_plugin_versions() -> dict[str, str]:
    """Return the version of each distribution whose entry point is loaded, by distribution name."""
    return dict(filter(None, _ENTRY_POINT_VERSIONS.values()))


def import_plugin(plugin: str) -> ModuleType:
    """Import and return the module for a `.py` path or a module name.

    Raises:
        UserError: If it is missing, raises an exception on import, or has the name of another module.
    """
    path = Path(plugin).expanduser().absolute()
    is_file = path.suffix == ".py"
    directory, module_name = (str(path.parent), path.stem) if is_file else (str(Path.cwd()), plugin)
    if is_file and not path.is_file():
        raise UserError(f"The plugin file {plugin} does not exist. Check the path given to --plugin.")
    if directory not in sys.path:
        # The plugin can then import its sibling modules, and data loader workers can import the plugin.
        sys.path.append(directory)
    import_package()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise UserError(
            f"Cannot import the plugin {plugin}: {_format_import_failure(error)}. "
            "--plugin takes a .py file or a module name that imports without an error."
        ) from error
    if is_file and not (getattr(module, "__file__", None) and path.samefile(str(module.__file__))):
        raise UserError(f"The plugin {plugin} has the name of another module, '{module_name}'. Rename the file.")
    return module


def _load_entry_point(entry_point: importlib.metadata.EntryPoint) -> None:
    assert entry_point.dist is not None
    import_package()
    name, version = entry_point.dist.name, entry_point.dist.version
    _ENTRY_POINT_VERSIONS[entry_point.value] = None  # Set first, since the plugin may call `load_plugins` itself.
    try:
        entry_point.load()
    except (Exception, SystemExit) as error:
        with contextlib.suppress(BrokenPipeError):
            print(
                f"warning: Skipping the installed plugin {name} {version} ({entry_point.name} = {entry_point.value}): "
                f"{_format_import_failure(error)}. Repair it, or run: pip uninstall {name}",
                file=sys.stderr,
            )
    else:
        _ENTRY_POINT_VERSIONS[entry_point.value] = name, version


def _format_import_failure(error: BaseException) -> str:
    """Return the exception's type and message, and the outermost module-level line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f" (at {frames[0].filename}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error).rstrip('.')}{location}"
