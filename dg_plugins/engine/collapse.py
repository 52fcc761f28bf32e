"""Detection of models that map every image to the same embedding."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..config import Config
from ..data.images import read_image, stack_images
from ..data.normalization import Normalize
from ..errors import UserError
from ..modeling import ReIDNet
from ..modeling.backbones.base import State, get_feature_maps

_SAMPLE_COUNT = 16
_MIN_RELATIVE_SPREAD = 1e-5  # Smaller differences between embeddings are float32 rounding errors.
_BATCH_NORM_WARMUP_STEPS = 100


@torch.no_grad()
def check_feature_map_sizes(model: nn.Module, cfg: Config) -> None:
    """Raise a `UserError` if a neck or instance norm would center a 1x1 feature map, which leaves only zeros."""
    if not isinstance(model, ReIDNet):
        return
    necks = zip(model.spec.necks, model.necks)
    neck_stage = max((spec.stage for spec, neck in necks if getattr(neck, "centers_feature_maps", False)), default=0)
    state: State = next(model.parameters()).new_zeros(1, 3, cfg.data.height, cfg.data.width)
    stages = copy.deepcopy(model.backbone.stages[: max(neck_stage, cfg.dg.model.instance_norm)]).eval()
    for number, stage in enumerate(stages, 1):
        state = stage(state)
        if get_feature_maps(state)[0, 0].numel() < 2:
            key = "dg.model.neck_stage" if number <= neck_stage else "dg.model.instance_norm"
            remedy = f", or set {key} {number - 1}" if number > 1 else ""
            raise UserError(
                f"At {cfg.data.height}x{cfg.data.width} pixels, stage {number} of {cfg.model.name} outputs a 1x1 "
                "feature map. Normalizing over its single position would give every image the same embedding. "
                f"Raise data.height and data.width{remedy}."
            )


@torch.no_grad()
def ensure_distinct_embeddings(model: nn.Module, cfg: Config, paths: Sequence[str]) -> nn.Module:
    """Return `model` if its embeddings differ on a sample of `paths`.

    After very few steps, the initial BatchNorm statistics can attenuate a deep network's signal to nothing. A copy with
    the sample's statistics is then returned.

    Raises:
        UserError: All sampled images have the same embedding.
    """
    sample = paths[:: max(1, len(paths) // _SAMPLE_COUNT)]
    pixels = torch.from_numpy(stack_images(map(read_image, sample), (cfg.data.height, cfg.data.width)))
    images = Normalize(cfg.data.norm_mean, cfg.data.norm_std)(pixels).to(next(model.parameters()).device)
    candidate = copy.deepcopy(model).eval()
    if not _is_constant(candidate(images)) or _is_constant(images.flatten(1)):
        return model
    for layer in candidate.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.num_batches_tracked is not None:
            layer.momentum, layer.training = 1.0, bool(layer.num_batches_tracked < _BATCH_NORM_WARMUP_STEPS)
    candidate(images)
    if _is_constant(candidate.eval()(images)):
        raise UserError(
            "The trained model gives every image the same embedding, so it was not saved. Start a new run with a lower "
            "train.lr or lower weights for the auxiliary losses, or with a larger data.height and data.width."
        )
    print(f"BatchNorm statistics had not converged, and were recomputed on {len(sample)} training images.")
    return candidate


def _is_constant(embeddings: Tensor) -> bool:
    spread = (embeddings - embeddings[0]).norm(dim=1).max()
    return not spread > _MIN_RELATIVE_SPREAD * embeddings[0].norm()
