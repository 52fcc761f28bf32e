import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import ADIN_OVERRIDES, REPO, write_site

pytest.importorskip("matplotlib")


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_names(cli, finished_run, train, tmp_path):
    name = "<script>$\\x$|_"
    site = write_site(tmp_path / name, 0, identity_count=3, name="<b>{person}_c{camera}_{shot}.png")
    train("<i>adin", *ADIN_OVERRIDES, "data.targets", [site, "c"])
    next(site.iterdir()).unlink()
    output = cli("report", finished_run, "<i>adin", "-o", "r/page.html")
    page = ParsedPage((tmp_path / "r/page.html").read_text())
    assert not page.tags & {"script", "b", "i"} and name in page.text and "identity <b>" in page.text
    assert len(page.sources) == 13 == len(list((tmp_path / "r").glob("*.png")))
    assert all(source.startswith("data:image/png") for source in page.sources)
    assert page.text.count("Camera-by-camera matrix") == page.text.count("Worst failures") == 3
    rank1 = f"{100 * json.loads((finished_run / 'results.json').read_text())['mean']['rank1']:.1f}"
    assert rank1 in page.text and rank1 in output
    assert "&lt;script&gt;\\$\\\\x\\$\\|\\_" in (tmp_path / "r/page.md").read_text()
    assert "no results.json" in cli("report", tmp_path / "r", status=2)


@pytest.mark.parametrize("has_plain_scores", [True, False], ids=["current", "release 0.1.0"])
def test_reranked_scores_are_labeled(cli, finished_run, has_plain_scores):
    results = json.loads((finished_run / "results.json").read_text()) | {"history": []}
    results["config"]["test.rerank"] = True
    results["targets"]["c"]["rank1"] = 0.75
    if has_plain_scores:
        results["without_reranking"] = {"targets": {"c": results["targets"]["c"] | {"rank1": 0.5}}}
    Path("run").mkdir()
    Path("run/results.json").write_text(json.dumps(results))
    rows = [line.strip("| ").split(" | ") for line in cli("report", "run").splitlines() if line.startswith("| run")]
    expected = {"run (re-ranked)": "75.0"} | ({"run": "50.0"} if has_plain_scores else {})
    assert {row[0]: row[3] for row in rows[1:]} == expected
    assert "run (re-ranked)" in ParsedPage(Path("run/report/index.html").read_text()).text


def test_training_plot_shows_the_rounds_of_any_method():
    from dg_plugins.experiments.report.plots import plot_training_curves

    rounds = [{"epoch": 2, "phase": "warmup", "val_purity": 0.25}, {"epoch": 5, "phase": "refine", "val_purity": 0.5}]
    results = {"history": [{"epoch": 1, "losses": {"loss": 1}}], "evaluations": [], "cluster_rounds": rounds}
    panel = plot_training_curves.__wrapped__(results | {"max_rounds": 2}).axes[1]
    assert panel.get_legend_handles_labels()[1] == ["purity (validation)", "warmup phase", "refine phase"]
    assert panel.lines[0].get_xydata().tolist() == [[2, 25], [5, 50]]
    assert [(patch.get_x(), patch.get_width()) for patch in panel.patches] == [(0, 2), (2, 3)]
    validation = {"metric": "mAP", "history": [{"epoch": 1, "rank1": 0.75, "mAP": 0.5}]}
    panel = plot_training_curves.__wrapped__(results | {"validation": validation}).axes[1]
    assert panel.lines[-1].get_xydata().tolist() == [[1, 50]]


def test_camera_plot_colors_each_domain_by_its_own_cameras():
    from dg_plugins.experiments.report.plots import plot_camera_tsne

    points, domains = np.arange(12.0).reshape(6, 2), np.array(list("aaabbc"))
    panels = plot_camera_tsne.__wrapped__(points, domains, np.array(["10", "2", "10", "2", "_x", ""])).axes
    assert [panel.get_title() for panel in panels] == ["a", "b"]
    assert [[text.get_text() for text in panel.get_legend().texts] for panel in panels] == [["2", "10"], ["2", "_x"]]
    assert [group.get_offsets().tolist() for group in panels[0].collections] == [[[2, 3]], [[0, 1], [4, 5]]]


def test_samples_of_release_0_1_0_are_reported(cli, root):
    Path("run").mkdir()
    shutil.copy(REPO / "tests/fixtures/format1/results.json", "run")
    image = [str(root / "c/0001_c1_0.png"), "0001"]
    rankings = {"c": [{"query": image, "worst": True, "average_precision": 0.5, "matches": [image]}]}
    np.savez("run/samples.npz", vectors=np.eye(2), domains=["c (target)"] * 2, rankings=json.dumps(rankings))
    cli("report", "run")
    text = " ".join(ParsedPage(Path("run/report/index.html").read_text()).text.split())
    assert "0001_c1_0.png (identity 0001): average precision 50.0%, among the lowest" in text
    assert "has no cameras or failures" in text
