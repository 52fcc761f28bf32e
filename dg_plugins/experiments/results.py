"""Writing results.json, and the summary of a run's data."""

import platform
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import host
from ..config import Config, flatten_config
from ..data import Selection
from ..data.records import Record, get_cameras, get_identities
from ..evaluation.summary import format_table
from ..modeling.spec import get_host_name
from ..plugins import get_installed_plugin_versions
from ..utils import distributed
from ..utils.files import write_json
from ..utils.runtime import count_cores
from ..version import __version__
from .run_directory import RunDirectory

RESULTS_FORMAT = 1


def format_selection(selection: Selection, training_records: Mapping[str, Sequence[Record]]) -> str:
    """Return a table of the identity, image and camera counts of each data set, followed by the notes.

    Args:
        selection: The run's data.
        training_records: The records that are trained on, by source. They exclude validation images.
    """
    subsets = {f"{name} (source)": records for name, records in training_records.items()}
    for role, datasets in (("validation ", selection.validation), ("", selection.targets)):
        for name, dataset in datasets.items():
            split = dataset.splits[0]
            subsets |= {f"{name} ({role}query)": split.query, f"{name} ({role}gallery)": split.gallery}
    rows = [
        [name, len(get_identities(records)), len(records), len(get_cameras(records))]
        for name, records in subsets.items()
    ]
    return "\n".join([format_table([["data", "identities", "images", "cameras"], *rows]), *selection.notes])


def write_results(
    entries: Mapping[str, Any], cfg: Config, selection: Selection, device: torch.device, directory: RunDirectory
) -> dict[str, Any]:
    """Write results.json, which marks the run as finished, and return its content.

    Args:
        entries: The scores, the `fingerprints` and, after training, the engine's record.
        cfg: The run's config.
        selection: The run's data.
        device: The device that the run used.
        directory: The output directory.
    """
    processor = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type}, {count_cores()} cores"
    results = {
        "format_version": RESULTS_FORMAT,
        "model_name": get_host_name(cfg),
        **entries,
        "notes": selection.notes,
        "config": flatten_config(cfg),
        "versions": {
            **{name: f"source {digest}" for name, digest in entries["fingerprints"]["plugins"].items()},
            **get_installed_plugin_versions(),
            "dg_plugins": __version__,
            "torchreid": host.VERSION,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
        "hardware": {"device": processor, "processes": distributed.get_world_size()},
    }
    if distributed.is_main_process():
        write_json(directory.results, results)
    print(f"Results are in {directory.results}")
    return results
