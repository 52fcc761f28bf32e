"""The retrieval scores of any model: `dg-reid evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...config import flatten_config
from ...evaluation.evaluator import evaluate_targets
from ...inference.third_party_onnx import OnnxPreprocessing
from ...utils.files import StrPath, read_json, write_json
from ...utils.outputs import check_output_paths
from ...utils.sharding import is_main_process
from ...version import __version__
from ..fingerprints import compute_data_fingerprints
from ..results import RESULTS_FORMAT
from ..run_directory import RunDirectory
from .models import Model, get_protocol_keys, load_any_model, prepare_evaluation


def evaluate_model(
    model: Model,
    targets: StrPath | Sequence[StrPath],
    *,
    root: StrPath | None = None,
    rerank: bool = False,
    settings: Mapping[str, Any] | None = None,
    output_directory: StrPath | None = None,
    device: str = "cpu",
    model_name: str | None = None,
    size: tuple[int, int] | None = None,
    preprocessing: OnnxPreprocessing | None = None,
    sharded: bool = False,
) -> dict[str, Any]:
    """Score a model on `targets`, as a run does. Identities that the model was trained on are not scored.

    Args:
        model: Anything that `load` accepts, a third-party `.onnx` file, an `.npz` file of embeddings, an `Embedder`,
            or a function from N image paths to embeddings [N, D].
        targets: Data set names, directories or CSV files.
        root: The data root. The default is `reid-data`.
        rerank: Whether to apply k-reciprocal re-ranking.
        settings: Config values of the test protocol by dotted key, such as `test.dist_metric`. The defaults are those
            stored in a model.pth. Other models are scored by cosine similarity.
        output_directory: Where to write results.json and samples.npz, for `dg-reid report` and `dg-reid table`.
        device: As in `load`. A CUDA GPU also computes the scores.
        model_name: As in `load`.
        size: As in `load`. It is also required for a third-party model with a dynamic input size.
        preprocessing: Required for a third-party `.onnx` file.
        sharded: Whether to split the work among the ranks of the process group, which must all make the same call.
            All get the results, and rank 0 writes them.

    Returns:
        The content of a results.json: `targets`, `mean`, `notes` and, with `rerank`, `without_reranking`.

    Raises:
        UserError: The model or a target is invalid, or `output_directory` has files that this function did not write.
    """
    directory = RunDirectory(output_directory) if output_directory and (is_main_process() or not sharded) else None
    if directory:
        paths = directory.results, directory.samples, directory.train_log
        check_output_paths(dict.fromkeys(paths, lambda _: "model_file" in read_json(directory.results)))
    loaded = load_any_model(model, device, model_name, size, preprocessing)
    embed, cfg, selection = prepare_evaluation(loaded, targets, root, settings or {}, sharded)
    cfg.test.rerank = rerank
    device = device if torch.cuda.is_available() else "cpu"  # ONNX Runtime can use a GPU that PyTorch cannot.
    scores, samples = evaluate_targets(
        embed, selection.targets, cfg, sample_targets=bool(output_directory), device=device, sharded=sharded
    )
    applied_keys = (get_protocol_keys() - {"data.sources"}) | {"data.root", "data.targets", "test.rerank"}
    applied_settings = {key: value for key, value in flatten_config(cfg).items() if key in applied_keys}
    input_size = dict(zip(("data.height", "data.width"), size or ()))
    results = {
        "format_version": RESULTS_FORMAT,
        "model_name": loaded.name,
        "model_file": None if callable(model) else str(Path(model)),
        **scores,
        "notes": selection.notes,
        "fingerprints": compute_data_fingerprints(cfg, selection),
        "config": loaded.stored_settings | applied_settings | input_size,
        "versions": {"dg_plugins": __version__},
    }
    if directory:
        write_json(directory.results, results)  # First, since it identifies both files as this function's.
        samples.write_file(directory.samples)
    return results
