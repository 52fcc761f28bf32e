"""Plot docs/results.png from docs/figures.yml: the mean rank-1 of each row that names a config."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
COLUMN = "mean rank-1"


def iter_scores(table: Mapping[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Yield each row's config name, mean and standard deviation, which is NaN for a single seed."""
    for row in table["rows"]:
        if name := re.match(r"`(.*?)`", row[0]):
            mean, _, std = str(row[table["columns"].index(COLUMN)]).partition("+-")
            yield name[1], float(mean), float(std or "nan")


if __name__ == "__main__":
    tables = yaml.safe_load((DOCS_DIRECTORY / "figures.yml").read_text(encoding="utf-8"))
    groups = {table["legend"]: list(iter_scores(table)) for table in tables.values() if "legend" in table}
    figure = Figure((8, 0.9 + 0.24 * sum(map(len, groups.values()))), layout="constrained")
    axes = figure.add_subplot(xlabel=f"{COLUMN} (%)")
    labels: list[str] = []
    for legend, scores in groups.items():
        names, means, stds = zip(*scores)
        axes.barh(range(len(labels), len(labels) + len(names)), means, xerr=stds, alpha=0.6, label=legend)
        labels += names
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    figure.savefig(DOCS_DIRECTORY / "results.png", dpi=100)
