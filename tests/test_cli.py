"""Behavior that all commands share, `dg-reid list`, and the processes of `dg-reid host`."""

import errno
import json
import multiprocessing
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import REPO, write_images
from run_helpers import read_results
from tqdm import tqdm

from dg_plugins.cli import main
from dg_plugins.cli.commands import COMMANDS
from dg_plugins.utils.terminal import sanitize_output

CONTROL_SEQUENCES = ["\x1b[2J", "\x1b]0;title\x07", "\x9b31m", "\r", "\x08", "\u202e"]
HOST_SCRIPT = """
import sys
import torch
import torchreid.utils

class Registered(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return torchreid.models.build_model("baseline_tiny", 3, pretrained=False).num_classes

if __name__ == "__main__":
    print(sys.argv[1:], [int(item) for item in torch.utils.data.DataLoader(Registered(), num_workers=1)])
"""


def test_training_completes_after_output_pipe_closes(make_overrides, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as pipe, monkeypatch.context() as patch:  # Closing fails if output is pending.
        patch.setattr(sys, "stdout", pipe)
        patch.setattr(sys, "stderr", pipe)
        assert main(["train", "--config-file", "DG/demo", *map(str, make_overrides("out"))]) == 0
    log = Path("out/train.log").read_text()
    assert "dccdn engine" in log and log.endswith("Results are in out/results.json\n")
    assert Path("out/model.pth").is_file() and len(read_results("out")["history"]) == 2


def test_control_characters_reach_neither_terminal_nor_logs(train, root, capsys):
    name = "site" + "".join(CONTROL_SEQUENCES) + "end"
    shutil.copytree(root / "c", name)
    results = train("out", "data.targets", [Path(name).absolute()], "train.max_epoch", 1)
    assert list(results["targets"]) == [name]
    for output in (
        capsys.readouterr().out,
        *(Path("out", log).read_bytes().decode() for log in ("train.log", "test.log")),
    ):
        assert r"site\u001b[2J" in output and output.replace("\n", "").isprintable()


@pytest.mark.parametrize("sequence", CONTROL_SEQUENCES)
def test_errors_escape_control_characters(cli, capsys, sequence):
    assert cli("check", f"absent{sequence}.csv", status=2).replace("\n", "").isprintable()
    with pytest.raises(SystemExit, match="2"):
        main(["list", f"--absent{sequence}"])
    assert sequence not in capsys.readouterr().err


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_json_output_is_exact(capsys, ensure_ascii):
    expected = [*CONTROL_SEQUENCES, "\x7f", "\\u001b", "é"]
    with sanitize_output():
        print(json.dumps(expected, ensure_ascii=ensure_ascii))
    output = capsys.readouterr().out
    assert json.loads(output) == expected and output.strip().isprintable()


def test_progress_bars_are_unchanged(capsys):
    def draw_nested_bars(label):
        options = {"bar_format": "{desc} {n}", "mininterval": 0, "leave": False}
        for _ in tqdm(range(2), label, **options):
            list(tqdm(range(2), "inner", **options))
        return capsys.readouterr().err

    expected = draw_nested_bars("outer")
    with sanitize_output():
        assert draw_nested_bars("outer") == expected and "\x1b[A" in expected
        assert "\x1b[2J" not in draw_nested_bars("\x1b[2J")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (OSError(errno.ENOSPC, "No space"), "[Errno 28] No space. Free disk space, or write to another file system."),
        (PermissionError(errno.EACCES, "Denied", "x"), "[Errno 13] Denied: 'x'. Check the path and its permissions."),
        (ConnectionResetError("reset"), "ConnectionResetError: reset"),
        (BrokenPipeError("worker died"), "BrokenPipeError: worker died"),
    ],
)
def test_os_error_advice_matches_its_cause(cli, monkeypatch, error, expected):
    def raise_error(_):
        raise error

    monkeypatch.setitem(COMMANDS, "list", COMMANDS["list"]._replace(run=raise_error))
    assert cli("list", status=2) == f"error: {expected}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_host_script_workers_inherit_aliases_and_models(cli, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    start_method = multiprocessing.get_start_method(allow_none=True)
    Path("script.py").write_text(HOST_SCRIPT)
    assert cli("host", "script.py", "--root", "x") == "['--root', 'x'] [3]\n"
    assert multiprocessing.get_start_method(allow_none=True) == start_method


def test_list_configs_has_every_config_with_a_summary(cli):
    summaries = {item["name"]: item["summary"] for item in json.loads(cli("list", "configs", "--json"))["configs"]}
    assert {REPO / f"configs/{name}.yml" for name in summaries} == set((REPO / "configs").rglob("*.yml"))
    assert all(summaries.values())
    assert (REPO / "configs/DG/demo.yml").read_text().startswith(f"# {summaries['DG/demo']}\n")
    assert summaries["DG/demo"] in cli("list", "configs")


def test_list_includes_builtin_and_plugin_components(cli):
    plugins = [f"--plugin={REPO}/examples/{name}.py" for name in ("backbone", "neck")]
    names = {
        kind: {item["name"] for item in items} for kind, items in json.loads(cli("list", "--json", *plugins)).items()
    }
    assert {"dccdn_resnet50", "baseline_plain", "osnet_x1_0"} <= names["models"]
    assert {"plain", "resnet50"} <= names["backbones"] and {"groups", "dccd"} <= names["necks"]
    assert "cane" in names["losses"] and "adin" in names["engines"] and "random_flip" in names["transforms"]
    assert "Did you mean 'models'" in cli("list", "model", status=2)


def test_list_datasets_reports_presence(cli, root):
    def list_present(data_root):
        output = cli("list", "datasets", "--json", "--root", data_root, "--config-file", "site.yml", plugin)
        return {
            item["name"] for item in json.loads(output)["datasets"] if item["present"] and "demo" not in item["name"]
        }

    plugin = f"--plugin={REPO}/examples/dataset.py"
    Path("site.yml").write_text("dg.my_site.folder: c")
    write_images(Path("data/viper/VIPeR"), ["cam_a/000_0.bmp", "cam_b/000_90.bmp"])
    assert list_present("data") == {"viper"}
    assert list_present(root) == {"my_site"}
    assert ["viper", "present"] in [line.split()[:2] for line in cli("list", "datasets", "--root", "data").splitlines()]
