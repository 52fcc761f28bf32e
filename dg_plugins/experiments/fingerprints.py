"""Fingerprints of a run's inputs other than its settings, by which stale results are detected."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..config import Config
from ..data import Selection
from ..modeling.storage import Checkpoint, get_training_digests, read_checkpoint
from ..utils.files import StrPath
from .plugin_sources import compute_plugin_digests
from .run_directory import RunDirectory

Fingerprints = dict[str, Any]  # By the keys of `INPUT_DESCRIPTIONS`. An input that is unknown has no entry.

INPUT_DESCRIPTIONS = {
    "training_data": "the training images or labels, or the validation data",
    "trained_on": "the set of images in the sources and in the training data of model.load_weights",
    "weights": "the content of model.load_weights",
    "plugins": "the plugins or their source code",
    "test_data": "the test images or labels",
}


def compute_data_fingerprints(cfg: Config, selection: Selection) -> Fingerprints:
    """Return the fingerprints of `selection` and, if the file exists, of `model.load_weights`."""
    fingerprints = {
        "training_data": str(selection.fingerprint),
        "trained_on": _hash_digests(selection.trained_on),
        "test_data": str(selection.test_fingerprint),
    }
    if Path(cfg.model.load_weights).expanduser().is_file():
        fingerprints["weights"] = compute_file_digest(cfg.model.load_weights)
    return fingerprints


def compute_fingerprints(cfg: Config, selection: Selection, plugins: Sequence[str]) -> Fingerprints:
    """Return the data fingerprints, and those of the source code of `plugins` and of the components in `cfg`."""
    return compute_data_fingerprints(cfg, selection) | {"plugins": compute_plugin_digests(cfg, plugins)}


def compute_file_digest(path: StrPath) -> str:
    """Return the first 16 hexadecimal digits of the file's SHA-256."""
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def get_checkpoint_fingerprints(checkpoint: Checkpoint) -> Fingerprints:
    """Return the fingerprints that a checkpoint or model records. The first release recorded only the training data."""
    fingerprints = {"trained_on": _hash_digests(get_training_digests(checkpoint))} if "trained_on" in checkpoint else {}
    if checkpoint.get("data") is not None:
        fingerprints["training_data"] = str(checkpoint["data"])
    return fingerprints | checkpoint.get("record", {}).get("fingerprints", {})


def read_result_fingerprints(directory: RunDirectory, results: Mapping[str, Any]) -> Fingerprints:
    """Return the fingerprints of a finished run: from `results`, or else from its last checkpoint or its model."""
    if "fingerprints" in results:
        return results["fingerprints"]
    return get_checkpoint_fingerprints(read_checkpoint([directory.model, *directory.list_checkpoints()][-1]))


def find_changed_inputs(stored: Fingerprints, current: Fingerprints) -> list[str]:
    """Return the keys of the training inputs that both sides know, and that differ. Test data is not compared."""
    return [
        key
        for key in INPUT_DESCRIPTIONS
        if key != "test_data" and key in stored and key in current and stored[key] != current[key]
    ]


def are_scores_current(results: Mapping[str, Any], current: Fingerprints) -> bool:
    """Return whether the scores in `results` are known to be for the `current` test data."""
    return results.get("fingerprints", {}).get("test_data") == current["test_data"]


def _hash_digests(digests: Sequence[int]) -> str:
    return hashlib.sha256(repr(sorted(digests)).encode()).hexdigest()[:16]
