"""Evaluating a PyTorch model on a run's targets."""

import functools
from typing import Any

from torch import nn

from ..config import Config
from ..data import Selection
from ..evaluation.embedding import embed_files
from ..evaluation.evaluator import evaluate_targets
from ..evaluation.summary import format_host_log, format_scores
from ..modeling.inference_model import InferenceModel
from ..utils import distributed
from .run_directory import RunDirectory


def evaluate_model(
    model: nn.Module, cfg: Config, selection: Selection, run_directory: RunDirectory | None
) -> dict[str, Any]:
    """Score `model` on `selection.targets`, print the scores, and return the score entries of results.json.

    If `run_directory` is given, the test log and the samples are written to it.
    """
    inference_model = InferenceModel(model, cfg, cfg.test.normalize_feature)
    embed = functools.partial(embed_files, inference_model, batch_size=cfg.test.batch_size)
    sources = selection.sources if run_directory else None
    results, samples = evaluate_targets(
        embed, selection.targets, cfg, sources, sample_targets=bool(run_directory), device=inference_model.device
    )
    if results["targets"]:
        print(format_scores(results, cfg.test.ranks))
    if run_directory and distributed.is_main_process():
        samples.write_file(run_directory.samples)
        run_directory.write_test_log(format_host_log(results, cfg.test.ranks))
    return results
