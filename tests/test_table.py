"""`dg-reid table`: statistics, grouping of seeds, escaping and output files."""

import csv
import html
import json
import re
import statistics
from pathlib import Path

import markdown
import numpy as np
import pytest
from helpers import REPO
from scipy import stats

from dg_plugins.evaluation.summary import METRICS
from dg_plugins.experiments.tables.comparison import compute_difference
from dg_plugins.experiments.tables.markup import escape_latex, escape_spreadsheet_cell


def write_run(name, score, seed=1, learning_rate=0.1, queries=10, validation=None, validation_set="v"):
    scores = dict.fromkeys(METRICS, score)
    results = {
        "format_version": 1,
        "targets": {"site": scores | {"splits": 1, "queries": queries, "gallery": 10}},
        "mean": scores,
        "config": {"train.seed": seed, "train.lr": learning_rate, "data.save_dir": name},
    }
    if validation:
        results["validation"] = {"metric": "mAP", "mean": {"mAP": validation}, "targets": {validation_set: {}}}
    Path(name).mkdir()
    Path(name, "results.json").write_text(json.dumps(results))
    return name


def read_csv_means(text):
    lines = csv.DictReader(text.splitlines())
    return {line["row"]: line for line in lines if (line["role"], line["metric"]) == ("mean", "rank1")}


@pytest.mark.parametrize("seed_count", [2, 3, 9])
def test_interval_is_that_of_the_paired_t_test(seed_count):
    first, second = np.random.default_rng(seed_count).random((2, seed_count))
    difference = compute_difference(dict(enumerate(first)) | {99: 5.0}, dict(reversed(list(enumerate(second)))))
    assert difference.interval == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))
    assert (difference.mean, difference.pair_count) == (pytest.approx((first - second).mean()), seed_count)


def test_seeds_of_one_config_form_a_row_in_every_format(cli):
    runs = [write_run(f"base_seed{seed}", score, seed) for seed, score in enumerate([0.30, 0.40, 0.50])]
    runs += [write_run(f"new_seed{seed}", score, seed, 0.2) for seed, score in [(2, 0.53), (0, 0.31), (1, 0.42)]]
    runs += [write_run("single", 0.2, 0, 0.3), write_run("subset", 0.9, 0, 0.4, queries=5)]
    text = cli("table", *runs, "-o", "t.csv", "-o", "t.md", "-o", "t.tex")
    rows = read_csv_means(Path("t.csv").read_text())
    assert list(rows) == ["base", "new", "single", "subset"]
    margin = 4.302653 / 3**0.5  # Student's t for 2 degrees of freedom; the differences are 1, 2 and 3.
    expected = {"seeds": 3, "mean": 42, "std": statistics.stdev([31, 42, 53]), "difference": 2, "ci_low": 2 - margin}
    assert {key: float(rows["new"][key]) for key in expected} == pytest.approx(expected, abs=1e-4)
    assert [rows["single"][key] for key in ("std", "difference", "ci_low")] == ["", "-20.0", ""]
    assert rows["subset"]["difference"] == rows["base"]["difference"] == "" and "subset has no Δ" in text
    assert "42.0 +-11.0" in text and "+2.0 [-0.5, +4.5]" in text
    assert "| new | 3 | 42.0 ± 11.0 | 42.0 ± 11.0 | +2.0 \\[\N{MINUS SIGN}0.5, +4.5\\] |" in Path("t.md").read_text()
    assert r"new & 3 & 42.0 $\pm$ 11.0 & 42.0 $\pm$ 11.0 & +2.0 {[}$-$0.5, +4.5{]} &" in Path("t.tex").read_text()
    assert read_csv_means(cli("table", *runs, "--reference", "new", "--format", "csv"))["base"]["difference"] == "-2.0"
    assert "Did you mean 'base'" in cli("table", *runs, "--reference", "bsae", status=2)


def test_best_row_is_chosen_by_validation_alone(cli):
    runs = [write_run("a", 0.9, validation=0.2), write_run("b", 0.1, validation=0.3), write_run("c", 0.95)]
    assert "Best row by validation mAP on v: b" in cli("table", *runs)
    rows = read_csv_means(cli("table", *runs, "--format", "csv"))
    assert [row["best_by_validation"] for row in rows.values()] == ["False", "True", "False"]
    assert "Best row" not in cli("table", "c", write_run("d", 0.1))
    assert "No best row" in cli("table", *runs, write_run("e", 0.1, validation=0.9, validation_set="other"))


def test_names_stay_text(cli):
    name = "=1+1 | <b>*a* _b_ [c](d) `e` &amp; \\f"
    cli("table", write_run(name, 0.5), write_run("other", 0.4), "-o", "t.csv", "-o", "t.md")
    rows = read_csv_means(Path("t.csv").read_text())
    assert list(rows) == [f"'{name}", "other"] and rows["other"]["reference"] == f"'{name}"
    page = markdown.markdown(Path("t.md").read_text(), extensions=["tables"])
    assert html.unescape(re.search(r"<td>(.*?)</td>", page)[1]) == name
    assert f"difference from {name}," in html.unescape(page) and not re.search("<(b|em|a|code)[ >]", page)


@pytest.mark.parametrize(
    ("text", "expected"), [("-1", "'-1"), ("\t@a", "'@a"), ("+a", "'+a"), ("a;=b", "a;'=b"), ("lr=-1\nb", "lr=-1 b")]
)
def test_spreadsheet_formulas_are_escaped(text, expected):
    assert escape_spreadsheet_cell(text) == expected


def test_latex_markup_is_escaped():
    expected = r"{[}a{]} \textbackslash{}b\{c\} 5\% \& \$d\_e\textasciicircum{} \#\textasciitilde{} -{}-f \textless{}"
    assert escape_latex("[a] \\b{c} 5% &\n$d_e^ #~ --f <") == expected


@pytest.mark.parametrize("name", ["t.csv", "t.md", "t.tex"])
def test_only_unedited_tables_are_replaced(cli, name):
    cli("table", write_run("a", 0.5), "-o", name)
    cli("table", write_run("b", 0.25), "-o", name)
    edited = Path(name).read_text().replace("seeds", "runs")
    assert "25.0" in edited
    Path(name).write_text(edited)
    assert "did not write" in cli("table", "a", "-o", name, status=2) and Path(name).read_text() == edited


def test_files_of_release_0_1_0_are_read_and_others_are_rejected(cli):
    run = {"folder": "x", "seed": 1, "mean": dict.fromkeys(METRICS, 0.5), "targets": {"site": 0.5}}
    Path("sweep.json").write_text(json.dumps([{"table": "old", "row": "stored", "runs": [run]}]))
    rows = read_csv_means(cli("table", ".", write_run("new", 0.6), REPO / "tests/fixtures/format1", "--format", "csv"))
    assert [row["difference"] for row in rows.values()] == ["", "10.0"]  # The fixture has no targets.
    Path("other.json").write_text("[1]")
    assert "not written by a sweep or a run" in cli("table", "other.json", status=2)
    assert "not a fraction" in cli("table", write_run("percent", 50), status=2)
    assert "missing or invalid entry" in cli("table", write_run("text", "0.5"), status=2)
    assert "has no sweep.json or results.json" in cli("table", "missing", status=2)
    assert "ends in .csv" in cli("table", "new", "-o", "t.xlsx", status=2)
