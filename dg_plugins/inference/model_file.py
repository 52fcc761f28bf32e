"""An in-memory snapshot of a model file, which is unaffected if the file is later replaced or deleted."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UserError
from ..utils.files import StrPath, write_atomically


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model file's content. An embedder's weights, its fingerprint and an index's copy derive from one instance.

    Attributes:
        path: The absolute path that was read.
        content: The bytes of that file.
        weights: The bytes of an OpenVINO model's `.bin` file, or None for other formats.
    """

    path: Path
    content: bytes = field(repr=False)
    weights: bytes | None = field(default=None, repr=False)

    def write_copy(self, path: Path) -> None:
        """Write the model to `path`, and its `.bin` file, if any, beside it."""
        write_atomically(path, self.content)
        if self.weights is not None:
            write_atomically(path.with_suffix(".bin"), self.weights)


def is_path(file: StrPath) -> bool:
    """Return whether `file` exists or has a directory part, and so cannot be the name of a pretrained backbone."""
    return os.path.lexists(file) or bool(os.path.dirname(file))


def list_model_paths(path: Path) -> list[Path]:
    """Return the files that make up the model at `path`: itself and, for OpenVINO, its `.bin` file."""
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else [path]


def read_model_file(file: StrPath) -> ModelFile:
    """Read a model of any format into memory.

    Raises:
        UserError: The file, or an OpenVINO model's `.bin` file, does not exist.
    """
    path, *weights_paths = list_model_paths(Path(file).expanduser().absolute())
    if not path.is_file():
        raise UserError(
            f"There is no model file {path}. Specify the path of a model.pth or of an export, or the name of a "
            "pretrained backbone, such as resnet18."
        )
    if not all(map(Path.is_file, weights_paths)):
        raise UserError(f"{weights_paths[0].name} is not beside {path}. Copy both files, or export the model again.")
    return ModelFile(path, path.read_bytes(), *map(Path.read_bytes, weights_paths))
