"""Loading checkpoints of torchreid's age without executing pickled code.

`torch.load(weights_only=True)` rejects the NumPy scalar in torchreid's checkpoints, and every file in the stream format
that torch wrote before 1.6. That format is three header pickles, the content's pickle, a pickled list of storage keys,
and then each storage as an element count followed by its little-endian elements.
"""

import collections
import contextlib
import functools
import io
import os
import pickle
from collections.abc import Callable, Iterator
from typing import IO, Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from ..utils.files import StrPath

_SIGNATURE = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
_STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def load_tensor_file(path: StrPath, content: bytes | None = None) -> Any:
    """Return the content of a file that any version of `torch.save` wrote, with its tensors on the CPU.

    If `content` is given, it is parsed instead of the file at `path`.

    Raises:
        pickle.UnpicklingError: If the file holds objects other than tensors, numbers, strings and containers.
            A corrupt file can raise other exception types.
    """
    if _is_legacy_file(path) if content is None else content.startswith(_SIGNATURE):
        return _read_legacy_file(path, content)
    with _allow_numpy_scalars():
        return torch.load(path if content is None else io.BytesIO(content), map_location="cpu", weights_only=True)


@contextlib.contextmanager
def allow_legacy_checkpoints() -> Iterator[None]:
    """Make the `torch.load` calls in torchreid's code accept the files that `load_tensor_file` accepts."""
    torch_load = torch.load

    @functools.wraps(torch_load)
    def load_file(f: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("weights_only") is not False and isinstance(f, str | os.PathLike) and _is_legacy_file(f):
            return _read_legacy_file(f)
        return torch_load(f, *args, **kwargs)

    with _allow_numpy_scalars(), mock.patch.object(torch, "load", load_file):
        yield


def _allow_numpy_scalars() -> contextlib.AbstractContextManager[Any]:
    scalar_factory = np.float32().__reduce__()[0]
    aliases = [(scalar_factory, f"numpy.{module}.multiarray.scalar") for module in ("core", "_core")]
    dtype_classes = [type(np.dtype(name)) for name in ("float32", "float64", "int64")]
    return torch.serialization.safe_globals([*aliases, np.dtype, *dtype_classes])  # type: ignore[list-item]


def _is_legacy_file(path: StrPath) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _read_legacy_file(path: StrPath, file_bytes: bytes | None = None) -> Any:
    storages: dict[str, Tensor] = {}
    with open(path, "rb") if file_bytes is None else io.BytesIO(file_bytes) as file:
        *_, content, storage_keys = [_RestrictedUnpickler(file, storages).load() for _ in range(5)]
        if set(storage_keys) != set(storages):
            raise pickle.UnpicklingError("The stored storage keys differ from those that the tensors refer to.")
        for key in storage_keys:
            element_count = int.from_bytes(file.read(8), "little")
            buffer = storages[key].view(torch.uint8).numpy()
            if element_count != len(storages[key]) or file.readinto(buffer.data) != buffer.nbytes:
                raise pickle.UnpicklingError(f"Storage {key} is truncated.")
    return content


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the globals in `_GLOBALS`, and allocates each referenced storage in `storages`."""

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor]) -> None:
        super().__init__(file, encoding="latin1")  # Maps each byte of a Python 2 string to one code point.
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if f"{module}.{name}" not in _GLOBALS:
            raise pickle.UnpicklingError(f"The global {module}.{name} is not allowed.")
        return _GLOBALS[f"{module}.{name}"]

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, key, _, element_count, view = reference
        if key not in self._storages:
            self._storages[key] = torch.empty(element_count, dtype=dtype)
        return self._storages[key] if view is None else self._storages[key].narrow(0, view[1], view[2])


class _ScalarType:
    """Replaces `numpy.dtype`, whose `__setstate__` must not receive untrusted input."""

    def __init__(self, type_code: str, *_: Any) -> None:
        self.type_code = type_code

    def __setstate__(self, state: Any) -> None:
        self.type_code = state[1] + self.type_code  # Prepends the byte order.


def _rebuild_scalar(scalar_type: _ScalarType, data: str) -> Any:
    return np.frombuffer(data.encode("latin1"), scalar_type.type_code).item()


def _rebuild_tensor(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)


def _get_first_argument(value: Any, *_: Any) -> Any:
    return value


_GLOBALS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,  # The milestones of MultiStepLR.
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _get_first_argument,
    "torch.nn.parameter.Parameter": _get_first_argument,
    "numpy.dtype": _ScalarType,
    "numpy.core.multiarray.scalar": _rebuild_scalar,
    "numpy._core.multiarray.scalar": _rebuild_scalar,
    "_codecs.encode": _get_first_argument,  # Python 3's bytes stay Latin-1 strings, like Python 2's.
}
