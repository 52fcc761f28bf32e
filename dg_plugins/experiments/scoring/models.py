"""Loading whatever computes embeddings, and selecting the test images that it was not trained on."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

from ...config import Config, Settings, apply_settings, get_default_config
from ...config.checks import check_config
from ...config.keys import Affects, get_keys
from ...data import Selection, select_data
from ...data.resolution import find_entry_path
from ...errors import UserError
from ...evaluation.embedding import embed_files
from ...evaluation.evaluator import EmbeddingFunction
from ...evaluation.stored_embeddings import StoredEmbeddings
from ...inference import Embedder, load
from ...inference.loading import EXPORT_LOADERS
from ...inference.third_party_onnx import OnnxPreprocessing, load_third_party_onnx
from ...inference.torch_loading import load_inference_model
from ...modeling.inference_model import InferenceModel
from ...modeling.spec import get_host_name
from ...modeling.storage import get_stored_settings, get_training_digests
from ...utils.files import StrPath
from ...utils.sharding import embed_sharded

Model = StrPath | Callable[[Sequence[str]], Any]

# The keys that determine the test splits or the scores, but that describe one run or are arguments here.
_RUN_KEYS = frozenset(
    {"data.root", "data.targets", "dg.data.skip_missing", "model.load_weights", "model.resume"}
    | {"test.rerank", "test.evaluate", "test.visrank", "test.visrank_topk"}
)


@dataclass(frozen=True)
class LoadedModel:
    """The model under test.

    Attributes:
        name: The architecture's name, or else the file's stem.
        embed: The embedding function, or the PyTorch model, whose normalization depends on the config.
        trained_on: The digests of the training images. Empty if they are unknown.
        stored_settings: The config of the run that trained the model, if its file has one.
    """

    name: str
    embed: EmbeddingFunction | InferenceModel
    trained_on: Sequence[int] = ()
    stored_settings: Settings = field(default_factory=dict)


class EvaluationSetup(NamedTuple):
    """Everything that scoring or probing a `LoadedModel` needs."""

    embed: EmbeddingFunction
    cfg: Config
    selection: Selection


def get_protocol_keys() -> set[str]:
    """Return the config keys that determine a target's splits and scores, for a given embedding function."""
    return get_keys(Affects.DATA | Affects.EVALUATION) - get_keys(Affects.ARCHITECTURE) - _RUN_KEYS


def load_any_model(
    model: Model,
    device: str,
    model_name: str | None,
    size: tuple[int, int] | None,
    preprocessing: OnnxPreprocessing | None,
) -> LoadedModel:
    """Load `model`. `evaluate_model` describes the arguments."""
    if callable(model):
        if isinstance(model, Embedder):
            return LoadedModel(model.model_name, model, model.trained_on)
        return LoadedModel(getattr(model, "__name__", type(model).__name__), model)
    path = Path(model).expanduser()
    suffix = path.suffix.lower()
    if preprocessing and suffix != ".onnx":
        raise UserError(f"Preprocessing (--mean, --std) applies to an .onnx file, but the model is {path}. Omit it.")
    if (model_name and (preprocessing or suffix == ".npz")) or (size and suffix == ".npz"):
        raise UserError(f"{'model_name (--model-name)' if model_name else 'size (--size)'} has no effect on {path}.")
    if preprocessing:
        return LoadedModel(path.stem, load_third_party_onnx(path, preprocessing, device, size))
    if suffix == ".npz":
        embeddings = StoredEmbeddings(path)
        return LoadedModel(path.stem, embeddings, embeddings.trained_on)
    if suffix in EXPORT_LOADERS:
        try:
            embedder = load(path, device, model_name, size)
        except UserError as error:
            raise UserError(f"{error}\nFor a third-party ONNX model, state its --mean and --std.") from error
        return LoadedModel(embedder.model_name, embedder, embedder.trained_on)
    # Unlike an `Embedder`, this is the function that a run evaluates, so its features need not be normalized.
    inference_model, cfg, checkpoint = load_inference_model(path, device, model_name, size)
    trained_on = get_training_digests(checkpoint)
    return LoadedModel(
        get_host_name(cfg), inference_model, trained_on, get_stored_settings(checkpoint) if trained_on else {}
    )


def prepare_evaluation(
    model: LoadedModel,
    targets: StrPath | Sequence[StrPath],
    root: StrPath | None,
    settings: Mapping[str, Any],
    sharded: bool = False,
) -> EvaluationSetup:
    """Select the test images of `targets`, without the identities that `model` was trained on.

    The protocol is that of the model's run, or else the default one with cosine similarity. `settings` overrides it.
    If `sharded`, the ranks share the work of the embedding function, and all must call it with the same paths.

    Raises:
        UserError: A key of `settings` is not a protocol key, or a target is invalid or was trained on entirely.
    """
    protocol_keys = get_protocol_keys()
    inherited = {key: value for key, value in model.stored_settings.items() if key in protocol_keys}
    cfg = apply_settings(get_default_config(), {"test.dist_metric": "cosine", "data.sources": []} | inherited)
    # The sources are searched for identities that a target shares, so also where the run found them.
    stored_root = Path(model.stored_settings.get("data.root", "")).expanduser()
    cfg.data.sources += [str(path) for entry in cfg.data.sources if (path := find_entry_path(entry, stored_root))]
    cfg.data.targets = [
        os.fspath(entry) for entry in ([targets] if isinstance(targets, str | os.PathLike) else targets)
    ]
    check_config(apply_settings(cfg, {**settings, "data.root": root or cfg.data.root}))
    if unused_keys := settings.keys() - protocol_keys:
        raise UserError(f"Remove the settings that do not define a test protocol: {', '.join(sorted(unused_keys))}.")

    selection = select_data(cfg, training=False, trained_on=model.trained_on)
    if not model.trained_on:
        selection.notes.append(f"{model.name} records no training images, so overlap with the targets is not checked")
    if isinstance(model.embed, InferenceModel):
        model.embed.unit_length = cfg.test.normalize_feature
        return EvaluationSetup(
            functools.partial(embed_files, model.embed, batch_size=cfg.test.batch_size, sharded=sharded), cfg, selection
        )
    embed = model.embed
    if sharded and isinstance(embed, Embedder):
        embed = functools.partial(embed_sharded, embed, batch_size=embed.batch_size)
    if cfg.test.normalize_feature:
        return EvaluationSetup(lambda paths: F.normalize(torch.as_tensor(embed(paths)).float()), cfg, selection)
    return EvaluationSetup(embed, cfg, selection)
