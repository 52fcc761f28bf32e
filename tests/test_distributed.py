import json
import subprocess
import sys

import pytest
import torch
from helpers import ADIN_OVERRIDES, REPO, are_weights_equal, load_state_dict

from dg_plugins import DCCDNEngine, load_config
from dg_plugins.data import DataManager, select_data
from dg_plugins.modeling import build_model
from dg_plugins.plugins import load_plugins

PLUGIN = REPO / "tests/distributed_plugin.py"
BATCH_LOSSES = ["dg.train.losses", "[triplet, alignment, uniformity, order_sensitive]"]


@pytest.fixture
def run_two_processes(make_overrides):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", "-m", "dg_plugins", "train", "--plugin", PLUGIN]
    return lambda *overrides: subprocess.run(
        list(map(str, [*command, "--config-file", "DG/demo", *make_overrides("out", *overrides)])),
        capture_output=True,
        text=True,
        timeout=200,
    )


@pytest.mark.parametrize(
    "method",
    [
        ["dg.dccd.separate_bn", False, *BATCH_LOSSES, "dg.train.strong_transforms", "random_light"],
        [
            *ADIN_OVERRIDES,
            "dg.adin.max_recovery_epochs",
            1,
            "dg.train.losses",
            "[triplet, uniformity, order_sensitive]",
        ],
    ],
    ids=["dccdn", "adin"],
)
def test_two_processes_agree_with_each_other_and_with_one(
    run_two_processes, make_overrides, cli, root, tmp_path, method
):
    rows = [f"{path},{path.name[:4]},{path.name[6]}\n" for path in sorted((root / "c").iterdir())]
    (tmp_path / "uneven.csv").write_text("".join(["path,identity,camera\n", *rows[1:]]))
    process = run_two_processes(*method, "data.targets", tmp_path / "uneven.csv", "test.batch_size", 14)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Epoch 1/") == 1 == len(list((tmp_path / "out").glob("events*")))
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    assert are_weights_equal(first["state"], second["state"]) and first["state"]["seen"].all()
    assert first["rounds"] == second["rounds"]
    assert len(first["images"]) == (8 if "adin" in method else 16) and not torch.equal(
        first["images"], second["images"]
    )

    sys.modules.pop(PLUGIN.stem, None)
    load_plugins([PLUGIN])
    cfg = load_config("DG/demo", make_overrides("single", *method))
    engine = DCCDNEngine(cfg, DataManager(cfg, select_data(cfg), torch.device("cpu")), build_model(cfg, 16, 2))
    expected = sys.modules[PLUGIN.stem].compute_losses_and_gradients(engine)
    assert len(expected) >= 4 and all(gradient.any() for _, gradient in expected.values())
    torch.testing.assert_close(first["losses"], expected)

    cli("train", "--eval-only", "model.load_weights", "out/model.pth", "data.save_dir", "single", "dg.device", "cpu")
    distributed_results, single_results = (
        json.loads((tmp_path / name / "results.json").read_text()) for name in ("out", "single")
    )
    assert distributed_results["targets"] == single_results["targets"]
    assert single_results["targets"]["uneven"]["queries"] == 95
    if "adin" in method:  # The plugin corrupts the last round.
        assert (
            distributed_results["adin_kept_round"] < 2 and load_state_dict(tmp_path / "out")["head.0.norm.weight"].all()
        )


def test_error_on_one_rank_terminates_all_ranks(run_two_processes, tmp_path):
    (tmp_path / "fail").touch()
    process = run_two_processes()
    assert process.returncode and "one rank failed" in process.stderr
