"""The only module that depends on torchreid's two package layouts and its private names.

Upstream has `torchreid.data`; PyPI's release nests the same code as `torchreid.reid.data`. Attribute access works on
both, so nothing else in this package imports from torchreid.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Cython evaluation")  # Our evaluator does not use the host's.
    import torchreid

VERSION: str = torchreid.__version__

Engine: Any = torchreid.engine.Engine
DataManager: Any = torchreid.data.datamanager.DataManager
ImageDataManager: Any = torchreid.data.ImageDataManager
ImageDataset: Any = torchreid.data.ImageDataset

build_optimizer = torchreid.optim.build_optimizer
build_lr_scheduler = torchreid.optim.build_lr_scheduler
build_train_sampler = torchreid.data.sampler.build_train_sampler

OPTIMIZERS: list[str] = torchreid.optim.optimizer.AVAI_OPTIMS
SCHEDULERS: list[str] = torchreid.optim.lr_scheduler.AVAI_SCH
SAMPLERS: list[str] = torchreid.data.sampler.AVAI_SAMPLERS

MODELS: dict[str, Callable[..., Any]] = vars(torchreid.models)["__model_factory"]
DATASETS: dict[str, type] = vars(torchreid.data.datasets)["__image_datasets"]


def is_builtin(dataset: type) -> bool:
    """Return whether the class `dataset` is defined in torchreid."""
    return dataset.__module__.startswith("torchreid.")


def wrap_function(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """Replace `function` in every torchreid module with one that returns `wrapper(function, *args, **kwargs)`."""

    @functools.wraps(function)
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "torchreid" and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, call_wrapper)


def use_upstream_layout() -> None:
    """Make `import torchreid.utils` and similar imports work on PyPI's release, as upstream's scripts expect."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torchreid.reid."):
            sys.modules.setdefault(name.replace(".reid.", ".", 1), module)
