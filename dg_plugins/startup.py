"""Executing the package's `__init__`, which `dg_plugins_launcher` defers until a command needs the components.

Outside `dg-reid`, `__init__` has always run, and nothing here has an effect.
"""

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

from .utils.imports import defer_module

# The functions that torchreid and torchvision import from slow modules, and that inference never calls.
_DEFERRED_FUNCTIONS = {
    "torch._dynamo.utils": "is_compile_supported",
    "torch.utils.tensorboard": "SummaryWriter",
    "scipy.io": "loadmat",
    "gdown": "download",
}
# timm's optional imports, for attention over packed or masked token sequences, and for downloads.
_BLOCKED_MODULES = ("torch.nn.attention.varlen", "torch.nn.attention.flex_attention", "huggingface_hub")
_package: Any = sys.modules[__package__]
_is_imported_for_inference = False


def is_package_imported() -> bool:
    """Return whether the execution of `__init__` has started."""
    return not hasattr(_package, "_is_deferred")


def is_imported_for_inference() -> bool:
    """Return whether `import_for_inference` imported the package, which implies that there are no plugins."""
    return _is_imported_for_inference


def import_package() -> None:
    """Register all components and define the package's public names, unless that has been done."""
    if not is_package_imported():
        del _package._is_deferred
        with _pause_garbage_collection():
            _package.__spec__.loader.exec_module(_package)


@contextlib.contextmanager
def import_for_inference() -> Iterator[None]:
    """Call `import_package`, for a block that loads a model in a process that never trains or compiles one.

    The imports of the package and of the block skip TorchDynamo, which takes as long to import as torch itself.
    """
    global _is_imported_for_inference
    if is_package_imported():
        yield
        return
    _is_imported_for_inference = True
    with _pause_garbage_collection(), contextlib.ExitStack() as stack:
        from unittest import mock

        import torch

        for module_name, function_name in _DEFERRED_FUNCTIONS.items():
            stack.enter_context(defer_module(module_name, function_name))
        for module_name in _BLOCKED_MODULES:
            sys.modules.setdefault(module_name, None)  # type: ignore[arg-type]
        stack.enter_context(mock.patch.object(torch.compiler, "disable", _skip_decorator))  # timm calls it on import.
        import_package()
        yield


def _skip_decorator(function: Any = None, *_: Any, **__: Any) -> Any:
    return function or _skip_decorator


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Avoid repeated traversals of the objects that imports allocate, which live until the process ends."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # The two calls move all objects to the oldest generation.
        if was_enabled:
            gc.enable()
