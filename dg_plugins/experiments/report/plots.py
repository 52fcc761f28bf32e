"""The report's plots. Each `plot_` function returns a PNG."""

import functools
import io
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from ...evaluation.camera_matrix import sort_cameras
from ...evaluation.summary import METRIC_TITLES
from .ranked_lists import REPORT_SOFTWARE

_MAX_RANK = 20
_MAX_CAMERA_COLORS = 20  # Ten colors, with two markers.
_PHASE_COLORS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_STYLE: Any = {
    "text.parse_math": False,  # A `$` in a run's name is literal text.
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _render_as_png[**Arguments](build_figure: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @functools.wraps(build_figure)
    def render_png(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            figure = build_figure(*args, **kwargs)
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=100, metadata={"Software": REPORT_SOFTWARE})
        return buffer.getvalue()

    return render_png


@_render_as_png
def plot_cmc_curves(runs: Mapping[str, Any]) -> Figure:
    """Plot one panel per target, with a curve for each of `runs`, which maps labels to the content of results.json."""
    targets = list(dict.fromkeys(target for results in runs.values() for target in results["targets"]))
    figure, panels = _create_panels(len(targets))
    lines = {}
    for target, panel in zip(targets, panels):
        for run_index, (label, results) in enumerate(runs.items()):
            if target in results["targets"]:
                cmc = 100 * np.array(results["targets"][target]["cmc"][:_MAX_RANK])
                (lines[label],) = panel.plot(range(1, _MAX_RANK + 1), cmc, f"C{run_index}")
        panel.set(title=target, xlabel="rank", ylabel="matched (%)", ylim=(0, 101), xticks=[1, 5, 10, 15, 20])
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=min(len(lines), 4), frameon=False)
    return figure


def project_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Return the t-SNE projection [N, 2] of `embeddings` [N, D]."""
    tsne = TSNE(perplexity=min(30, (len(embeddings) - 1) / 3), init="random", max_iter=500, random_state=0)
    return tsne.fit_transform(embeddings)


@_render_as_png
def plot_domain_tsne(points: np.ndarray, domains: np.ndarray) -> Figure:
    """Plot `points` [N, 2], colored by the names in `domains` [N]."""
    figure = Figure((8, 5), layout="constrained")
    panel = figure.add_subplot(xticks=[], yticks=[])
    labels = list(dict.fromkeys(domains))
    handles = [
        panel.scatter(
            points[domains == label, 0],
            points[domains == label, 1],
            14,
            marker="x" if label.endswith("(target)") else "o",
        )
        for label in labels
    ]
    figure.legend(handles, labels, loc="outside right upper", frameon=False)
    return figure


@_render_as_png
def plot_camera_tsne(points: np.ndarray, domains: np.ndarray, cameras: np.ndarray) -> Figure:
    """Plot `points` [N, 2], colored by `cameras` [N], in one panel per domain that has camera labels.

    Only a domain's `_MAX_CAMERA_COLORS` most frequent cameras have their own color.
    """
    labels = list(dict.fromkeys(domains[cameras != ""]))
    figure, panels = _create_panels(len(labels), max_columns=2, panel_size=(5.5, 3.8))
    for label, panel in zip(labels, panels):
        in_domain = domains == label
        counts = Counter(cameras[in_domain & (cameras != "")].tolist())
        names = sort_cameras(camera for camera, _ in counts.most_common(_MAX_CAMERA_COLORS))
        handles = [
            _draw_points(panel, points[in_domain & (cameras == name)], f"C{index}", "o^"[index // 10])
            for index, name in enumerate(names)
        ]
        if (is_other := in_domain & ~np.isin(cameras, names)).any():
            handles.append(_draw_points(panel, points[is_other], "black", "."))
            names.append("others")
        panel.set(title=label, xticks=[], yticks=[])
        options = {"frameon": False, "fontsize": "small", "ncols": 1 + (len(names) > 12), "title": "camera"}
        panel.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), **options)
    return figure


@_render_as_png
def plot_training_curves(results: Mapping[str, Any]) -> Figure:
    """Plot the losses in a results.json and, in a second panel, its `evaluations`, `validation` and rounds.

    A list of rounds has a key that ends in `_rounds`. Its entries may have a `phase` name, `val_*` accuracies as
    fractions, and the `epoch` at which the round ended, which defaults to its position in the list.
    """
    history, evaluations = results["history"], results["evaluations"]
    round_lists = [
        entries for key, entries in results.items() if key.endswith("_rounds") and isinstance(entries, list) and entries
    ]
    validations = results.get("validation", {}).get("history")
    figure, panels = _create_panels(2 if round_lists or evaluations or validations else 1)
    figure.set_size_inches(5.5 * len(panels), 3.6)
    for term in dict.fromkeys(term for entry in history for term in entry["losses"]):
        losses = [entry["losses"].get(term, np.nan) for entry in history]
        panels[0].plot([entry["epoch"] for entry in history], losses, ".-", label=term)
    panels[0].set(ylabel="loss")
    for rounds in round_lists:
        _plot_rounds(panels[1], rounds)
    if validations:
        metric = results["validation"]["metric"]
        _plot_accuracy(panels[1], validations, metric, f"validation domain's {METRIC_TITLES[metric]}")
    if evaluations:
        _plot_accuracy(panels[1], evaluations, "rank1", "targets' rank-1")
    for panel in panels:
        panel.set(xlabel="epoch")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.legend(frameon=False, fontsize="small")
    return figure


def _create_panels(
    panel_count: int, max_columns: int = 4, panel_size: tuple[float, float] = (3.4, 3.4)
) -> tuple[Figure, list[Axes]]:
    column_count = min(panel_count, max_columns)
    row_count = -(-panel_count // column_count)
    figure = Figure((max(panel_size[0] * column_count, 6), panel_size[1] * row_count), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def _draw_points(panel: Axes, points: np.ndarray, color: str, marker: str) -> PathCollection:
    return panel.scatter(points[:, 0], points[:, 1], 16, color=color, marker=marker)


def _plot_rounds(panel: Axes, rounds: Sequence[Mapping[str, Any]]) -> None:
    """Plot each `val_*` field, and shade the epochs since the previous entry by `phase`."""
    rounds = [{"epoch": index, **entry} for index, entry in enumerate(rounds, 1)]
    for key in dict.fromkeys(key for entry in rounds for key in entry if key.startswith("val_")):
        _plot_accuracy(panel, rounds, key, f"{key.removeprefix('val_').replace('_', ' ')} (validation)")
    colors: dict[str, str] = {}
    for start_epoch, entry in zip([0, *(entry["epoch"] for entry in rounds)], rounds):
        if phase := entry.get("phase"):
            label = None if phase in colors else f"{phase} phase"
            color = colors.setdefault(phase, _PHASE_COLORS[len(colors) % len(_PHASE_COLORS)])
            panel.axvspan(start_epoch, entry["epoch"], color=color, alpha=0.15, linewidth=0, label=label)


def _plot_accuracy(panel: Axes, entries: Sequence[Mapping[str, Any]], key: str, label: str) -> None:
    entries = [entry for entry in entries if entry.get(key) is not None]
    panel.plot([entry["epoch"] for entry in entries], [100 * entry[key] for entry in entries], ".-", label=label)
    panel.set(ylabel="accuracy (%)")
