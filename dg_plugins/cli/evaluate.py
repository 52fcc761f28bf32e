"""`dg-reid evaluate` and `dg-reid probe`, which take the same models and targets."""

import json
from argparse import Namespace
from typing import Any

from ..errors import UserError
from ..evaluation.summary import format_scores
from .commands import DATA_OPTIONS, JSON, define_argument, parse_path, register_command
from .model_arguments import DEVICE, MODEL_ARGUMENTS

_SHARED_ARGUMENTS = (
    *MODEL_ARGUMENTS,
    define_argument("targets", nargs="+", metavar="TARGET", help="a data set's name, a directory or a CSV file"),
    *DATA_OPTIONS,
    define_argument("--mean", type=float, nargs=3, help="a third-party ONNX model takes (pixel - MEAN) / STD"),
    define_argument("--std", type=float, nargs=3),
    define_argument("--pixel-max", type=int, choices=[1, 255], help="a white pixel before that step (default: 1)"),
    define_argument("--bgr", action="store_true", help="the third-party model takes BGR, not RGB"),
    define_argument("--output-name", help="the third-party model's output, if it has several"),
    JSON,
    DEVICE,
)


@register_command(
    "Score a model, or an .npz file of embeddings, on test data",
    *_SHARED_ARGUMENTS,
    define_argument("--rerank", action="store_true", help="apply k-reciprocal re-ranking"),
    define_argument("--metric", choices=["cosine", "euclidean"], help="default: that of the model's run, else cosine"),
    define_argument("-o", "--output", type=parse_path, metavar="DIR", help="write results for `report` and `table`"),
)
def run_evaluate(args: Namespace) -> None:
    from ..experiments.scoring.retrieval import evaluate_model
    from ..utils.sharding import is_main_process, shard_command

    with shard_command():
        options = _parse_options(args)
        options["settings"] |= {"test.dist_metric": args.metric} if args.metric else {}
        results = evaluate_model(
            args.model, args.targets, rerank=args.rerank, output_directory=args.output, sharded=True, **options
        )
        if is_main_process():
            _print_results(results, format_scores(results, results["config"]["test.ranks"]), args.json)


@register_command(
    "Measure how well embeddings reveal the camera or another label",
    *_SHARED_ARGUMENTS,
    define_argument("--label", default="camera", help="camera (the default), time, domain, or any CSV column"),
)
def run_probe(args: Namespace) -> None:
    from ..evaluation.probe import format_probe_scores
    from ..experiments.scoring.nuisance import probe_model

    results = probe_model(args.model, args.targets, args.label, **_parse_options(args))
    _print_results(results, format_probe_scores(results), args.json)


def _parse_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that `evaluate_model` and `probe_model` share."""
    from ..config import load_config, read_settings
    from ..experiments.scoring.models import get_protocol_keys
    from ..inference.third_party_onnx import OnnxPreprocessing

    preprocessing = None
    if args.mean and args.std:
        preprocessing = OnnxPreprocessing(args.mean, args.std, args.pixel_max or 1, args.bgr, args.output_name)
    elif args.mean or args.std or args.pixel_max or args.bgr or args.output_name:
        raise UserError("State both --mean and --std. For no normalization, use --mean 0 0 0 --std 1 1 1.")
    load_config(args.config_file)  # Rejects unknown keys.
    file_settings, protocol_keys = (
        read_settings(args.config_file),
        get_protocol_keys() - {"data.sources", "dg.data.validation"},
    )
    settings = {key: value for key, value in file_settings.items() if key in protocol_keys}
    return {
        "root": args.root or file_settings.get("data.root"),
        "settings": settings | ({"dg.data.name_patterns": args.name_pattern} if args.name_pattern else {}),
        "device": args.device,
        "model_name": args.model_name,
        "size": args.size,
        "preprocessing": preprocessing,
    }


def _print_results(results: dict[str, Any], table: str, as_json: bool) -> None:
    print(json.dumps(results, indent=1) if as_json else "\n".join([*results["notes"], table]))
