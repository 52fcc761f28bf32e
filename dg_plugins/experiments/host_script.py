"""Running one of torchreid's scripts in the current process."""

import contextlib
import inspect
import multiprocessing
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from .. import host
from ..config import Config
from ..engine import build_engine
from ..errors import UserError
from ..host import use_upstream_layout
from ..modeling.legacy_format import allow_legacy_checkpoints


def run_host_script(script: Path, arguments: Sequence[str], cfg: Config | None = None) -> None:
    """Execute `script` as `__main__`, with `arguments` as its command line.

    torchreid's two image engines train through `build_engine` if the model needs domain labels or `cfg` is given.

    Raises:
        UserError: If `script` does not exist.
    """
    if not script.is_file():
        raise UserError(
            f"There is no script {script}. torchreid's scripts are in github.com/KaiyangZhou/deep-person-reid."
        )
    use_upstream_layout()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    with allow_legacy_checkpoints(), _use_fork_start_method(), _substitute_engines(cfg):
        runpy.run_path(str(script), run_name="__main__")


@contextlib.contextmanager
def _use_fork_start_method() -> Iterator[None]:
    """On Linux, fork data loader workers, so that they inherit the module aliases and the registered components.

    Under forkserver, the default from Python 3.14, a worker imports the script again without either.
    """
    previous_method = multiprocessing.get_start_method(allow_none=True)
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(previous_method, force=True)


def _substitute_engines(cfg: Config | None) -> contextlib.AbstractContextManager[Any]:
    module = host.torchreid.engine
    names = ("ImageSoftmaxEngine", "ImageTripletEngine")
    return mock.patch.multiple(module, **{name: _build_substitute(getattr(module, name), cfg) for name in names})


def _build_substitute(host_class: Any, cfg: Config | None) -> Any:
    """Return a subclass of `host_class` that delegates training. A script's own subclass of it does not delegate."""

    class Substitute(host_class):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            call = inspect.signature(host_class).bind(*args, **kwargs)
            call.apply_defaults()
            self._arguments = call.arguments

        def run(self, *args: Any, **kwargs: Any) -> None:
            is_test = inspect.signature(super().run).bind(*args, **kwargs).arguments.get("test_only")
            requires_domains = getattr(getattr(self.model, "module", self.model), "requires_domains", False)
            if is_test or type(self) is not Substitute or not (requires_domains or cfg):
                super().run(*args, **kwargs)
            else:
                build_engine(cfg.dg.engine if cfg else "auto", cfg=cfg, **self._arguments).run(*args, **kwargs)

    return Substitute
