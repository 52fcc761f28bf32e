"""Deferring slow imports until their first use."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any


def build_lazy_getattr(package_name: str, module_names: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports each key of `module_names` from that relative module."""

    def import_attribute(name: str) -> Any:
        if name not in module_names:
            raise AttributeError(f"module {package_name!r} has no attribute {name!r}")
        return getattr(importlib.import_module(module_names[name], package_name), name)

    return import_attribute


@contextlib.contextmanager
def defer_module(module_name: str, function_name: str) -> Iterator[None]:
    """Make `from module_name import function_name` in the block give a function that imports the module when called.

    The use of any other name of the module imports it at once.
    """
    proxy = ModuleType(module_name)

    def remove_proxy() -> None:
        if sys.modules.get(module_name) is proxy:
            del sys.modules[module_name]

    def import_attribute(name: str) -> Any:
        if name.startswith("__"):  # The import system and `inspect` probe for `__path__` and `__file__`.
            raise AttributeError(name)
        remove_proxy()
        return getattr(importlib.import_module(module_name), name)

    def call_function(*args: Any, **kwargs: Any) -> Any:
        return import_attribute(function_name)(*args, **kwargs)

    vars(proxy).update({"__getattr__": import_attribute, function_name: call_function})
    sys.modules.setdefault(module_name, proxy)
    try:
        yield
    finally:
        remove_proxy()
