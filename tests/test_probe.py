"""The nuisance probe."""

import json
from pathlib import Path

import numpy as np
import pytest

from dg_plugins.evaluation.probe import fit_probe, select_probe_rows

pytest.importorskip("sklearn")


def test_label_that_only_the_identity_reveals_scores_at_chance():
    generator = np.random.default_rng(0)
    identities = np.repeat(np.arange(120), 4)
    embeddings = generator.normal(size=(120, 128))[identities] + 0.1 * generator.normal(size=(480, 128))
    assert fit_probe(embeddings, identities % 2, identities)["balanced_accuracy"] == pytest.approx(0.5, abs=0.12)
    assert fit_probe(embeddings, identities % 2, np.arange(480))["balanced_accuracy"] > 0.9  # Shared identities leak.


def test_imbalanced_classes_match_the_bayes_accuracy():
    generator = np.random.default_rng(0)
    labels = (np.arange(1500) % 5 == 0).astype(int)
    signal = 2 * labels + generator.normal(size=1500)  # A threshold of 1 recalls 84.1% of each class.
    scores = fit_probe(np.stack([signal, np.full(1500, 100)], 1), labels, np.arange(1500) // 10)
    assert list(scores["recall"].values()) == pytest.approx([0.841, 0.841], abs=0.04)
    assert (scores["chance"], scores["majority"], scores["identities"]) == (0.5, 0.8, 150)


def test_distractors_and_rare_classes_are_excluded():
    assert select_probe_rows([*"aaaaaabbbbb", None], [*"12345", None, *"11234", "1"]) == [0, 1, 2, 3, 4]


def test_command_probes_the_camera_or_a_csv_column(cli, root):
    paths = sorted((root / "c").iterdir())
    lines = [f"{path},{path.name[:4]},{path.name[6]},{path.stem[-1]},{path.name[:4]}" for path in paths]
    Path("site.csv").write_text("\n".join(["path,identity,camera,Weather,plate", *lines]))
    np.savez("e.npz", embeddings=[[1, int(path.stem[-1])] for path in paths], paths=list(map(str, paths)))
    command = "probe", "e.npz", "site.csv"
    scores = json.loads(cli(*command, "--label", "weather", "--json"))["targets"]["site"]
    assert (scores["balanced_accuracy"], scores["chance"], scores["images"]) == (1, 0.5, 96)
    assert cli(*command).splitlines()[-1].split()[:4] == ["site", "50.0", "+-0.0", "50.0"]
    assert "Did you mean 'weather'" in cli(*command, "--label", "wether", status=2)
    assert "fewer than two values of 'plate'" in cli(*command, "--label", "plate", status=2)
    assert "not a CSV file" in cli("probe", "e.npz", root / "c", "--label", "weather", status=2)


def test_trained_on_identities_are_not_probed(cli, finished_run, root):
    assert "was trained on it" in cli("probe", finished_run / "model.pth", root / "a", status=2)
