"""A linear probe that predicts a nuisance label from embeddings, cross-validated over disjoint identities."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import UserError
from ..utils.progress import track_progress
from .summary import format_table

_FOLD_COUNT = 5
MIN_CLASS_IDENTITIES = _FOLD_COUNT


def select_probe_rows(labels: Sequence[str | None], identities: Sequence[str | None]) -> list[int]:
    """Return the indices that have an identity, and a label that occurs with `MIN_CLASS_IDENTITIES` identities."""
    pairs = list(zip(labels, identities))
    identity_counts = Counter(label for label, identity in set(pairs) if None not in (label, identity))
    return [
        index
        for index, (label, identity) in enumerate(pairs)
        if identity is not None and identity_counts[label] >= MIN_CLASS_IDENTITIES
    ]


def fit_probe(embeddings: np.ndarray, labels: Sequence[Any], identities: Sequence[Any]) -> dict[str, Any]:
    """Cross-validate class-balanced logistic regression, and return the scores that `probe_model` describes.

    Args:
        embeddings: [N, D]. They are L2-normalized, and standardized with each training fold's statistics.
        labels: The class of each row, for the rows that `select_probe_rows` returns.
        identities: The identity of each row. All rows of an identity are in one fold.

    Raises:
        UserError: An embedding is not finite.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import recall_score
    from sklearn.model_selection import StratifiedGroupKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler, normalize

    if not np.isfinite(embeddings).all():
        raise UserError("The embeddings contain NaN or infinity. Check the model that computed them.")
    features = normalize(embeddings)
    classes, targets = np.unique(labels, return_inverse=True)
    predictions, fold_scores = np.empty_like(targets), []
    folds = StratifiedGroupKFold(_FOLD_COUNT, shuffle=True, random_state=0).split(features, targets, identities)
    for train, test in track_progress(folds, "Probing", _FOLD_COUNT):
        classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
        pipeline = make_pipeline(StandardScaler(), classifier).fit(features[train], targets[train])
        predictions[test] = pipeline.predict(features[test])
        fold_scores.append(
            recall_score(targets[test], predictions[test], labels=np.unique(targets[test]), average="macro")
        )
    recalls = recall_score(targets, predictions, average=None)
    return {
        "balanced_accuracy": float(recalls.mean()),
        "std": float(np.std(fold_scores, ddof=1)),
        "chance": 1 / len(classes),
        "accuracy": float((predictions == targets).mean()),
        "majority": float(np.bincount(targets).max() / len(targets)),
        "recall": dict(zip(classes.tolist(), recalls.tolist())),
        "images": len(targets),
        "identities": len(set(identities)),
    }


def format_probe_scores(results: Mapping[str, Any]) -> str:
    """Return the result of `probe_model` as a table of percentages."""
    header = ["target", "balanced accuracy", "chance", "accuracy", "majority", "classes", "identities", "images"]
    rows = [
        [
            name,
            f"{100 * scores['balanced_accuracy']:.1f} +-{100 * scores['std']:.1f}",
            *(f"{100 * scores[key]:.1f}" for key in ("chance", "accuracy", "majority")),
            len(scores["recall"]),
            scores["identities"],
            scores["images"],
        ]
        for name, scores in results["targets"].items()
    ]
    return f"Predicting {results['label']} for held-out identities:\n{format_table([header, *rows])}"
