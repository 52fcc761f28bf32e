"""The choice of phase in ADIN's Algorithm 1."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Thresholds(NamedTuple):
    identity_target: float
    identity_trigger: float
    nuisance: float


def compute_thresholds(
    rounds: Sequence[Mapping[str, Any]], identity_margin: float, nuisance_margin: float
) -> Thresholds:
    """From the accuracies so far, the pre-trained model's first. The target only rises; the nuisance's only falls."""
    target = max(entry["val_identity"] for entry in rounds)
    lowest = min(entry["val_nuisance"] for entry in rounds)
    return Thresholds(target, target - identity_margin, min(lowest, rounds[0]["val_nuisance"] - nuisance_margin))


def choose_phase(val_identity: float, val_nuisance: float, limits: Thresholds) -> str:
    if val_identity < limits.identity_trigger:
        return "recover"
    return "suppress" if val_nuisance > limits.nuisance else "identity"


def get_saved_accuracy(entry: Mapping[str, Any]) -> float:
    """Return the identity accuracy of the weights that a round would save: the averaged ones, if there are any."""
    return entry.get("val_identity_averaged", entry["val_identity"])


def should_keep_latest_round(rounds: Sequence[Mapping[str, Any]], kept_index: int, identity_margin: float) -> bool:
    """Return whether the latest round is within `identity_margin` of the best, or no worse than round `kept_index`."""
    accuracies = [get_saved_accuracy(entry) for entry in rounds]
    return accuracies[-1] >= min(max(accuracies) - identity_margin, accuracies[kept_index])
