"""The choice of the model that an adaptation saves."""

from typing import Any

from torch import Tensor, nn

from ..engine.hooks import copy_weights_to_cpu
from ..modeling.projection import PROJECTION_LAYER, Projection
from .criterion import compute_contrast, compute_reciprocity, compute_z_score

_MIN_CONTRAST_Z_SCORE = 3.0
# The standard error omits the variation between trainings: on small sites, a harmful round can reach 4.
_MIN_ROUND_Z_SCORE = 10.0
_MIN_RECIPROCITY_Z_SCORE = 1.5
_MIN_GAIN_FRACTION = 0.8  # A later round replaces an earlier one if it has this much of the best gain in contrast.

Verdict = dict[str, Any]  # A round's mean `contrast`, its `z_score` against the source model's, and `is_kept`.


class ModelJudge:
    """Holds the best model so far, starting with the source model.

    Attributes:
        state: `weights`, the best model's state dict, and the contrasts that later rounds are compared with.
    """

    def __init__(self, model: nn.Module, source_projection: Projection | None) -> None:
        self.model, self.state = model, dict[str, Any]()
        self._source_projection = source_projection
        self._keep_model(source_projection)

    def judge_projection(self, projection: Projection, embeddings: Tensor, *labels: Tensor) -> Verdict:
        """Judge the source weights with `projection`, on held-out `embeddings` with their cameras and tracklets."""
        self.state |= {"source_contrast": compute_contrast(embeddings, *labels), "best_gain": 0.0}
        pair = projection(embeddings), self._source_projection(embeddings) if self._source_projection else embeddings
        contrasts = [compute_contrast(rows, *labels) for rows in pair]
        z_score = compute_z_score(*contrasts)
        reciprocity_z_score = compute_z_score(*(compute_reciprocity(rows, *labels) for rows in pair))
        if is_kept := z_score >= _MIN_CONTRAST_Z_SCORE or reciprocity_z_score >= _MIN_RECIPROCITY_Z_SCORE:
            self._keep_model(projection)
        verdict = {"contrast": float(contrasts[0].mean()), "z_score": z_score, "is_kept": is_kept}
        return verdict | {"reciprocity_z_score": reciprocity_z_score}

    def judge_round(self, projection: Projection, embeddings: Tensor, *labels: Tensor) -> Verdict:
        """Judge the current weights against the source's, both unprojected. If kept, it is with `projection`."""
        contrast, source_contrast = compute_contrast(embeddings, *labels), self.state["source_contrast"]
        z_score, gain = compute_z_score(contrast, source_contrast), float((contrast - source_contrast).mean())
        if is_kept := z_score >= _MIN_ROUND_Z_SCORE and gain >= _MIN_GAIN_FRACTION * self.state["best_gain"]:
            self._keep_model(projection)
        self.state["best_gain"] = max(gain, self.state["best_gain"])
        return {"contrast": float(contrast.mean()), "z_score": z_score, "is_kept": is_kept}

    def _keep_model(self, projection: Projection | None) -> None:
        projection_state = projection.state_dict(prefix=f"{PROJECTION_LAYER}.") if projection else {}
        self.state["weights"] = copy_weights_to_cpu(self.model) | projection_state
