"""`dg-reid sweep`: shared trainings, concurrency and signals."""

import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict
from run_helpers import read_files, read_results, read_sweep_runs, run_children_in_process

import dg_plugins
from dg_plugins.experiments import processes
from dg_plugins.experiments.sweep_plan import plan_sweep
from dg_plugins.experiments.sweep_tables import format_tables
from dg_plugins.utils.runtime import count_cores

SWEEP = "sweep", "--config-file", "DG/demo"
# Each child blocks until the other has started, so sequential children fail.
BARRIER_PLUGIN = """
import os, pathlib, sys, time

if sys.argv[1:2] == ["train"]:
    pathlib.Path(f"child-{os.getpid()}").write_text(os.environ["OMP_NUM_THREADS"])
    deadline = time.monotonic() + 120
    while len(list(pathlib.Path().glob("child-*"))) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
"""


def test_evaluation_variants_share_one_training_and_are_reused(cli, make_overrides, tmp_path, monkeypatch):
    mode_flags = run_children_in_process(monkeypatch)
    command = *SWEEP, "--vary", "dg.test.do_test", "one_pass,none", *make_overrides("out")
    table = cli(*command)
    first, second = read_sweep_runs("out")
    assert first["mean"] != second["mean"]
    assert table.splitlines()[2].startswith("demo dg.test.do_test=none")
    assert table.splitlines()[2].endswith(f"{100 * second['mean']['mAP']:.1f}")
    assert cli(*command) == cli(*command, "test.batch_size", 7) == table
    assert mode_flags == ["--resume", "--eval-only"] and len(list(tmp_path.glob("out/*/model.pth"))) == 1


def test_default_value_is_evaluated_after_another_value(cli, make_overrides, train, monkeypatch):
    run_children_in_process(monkeypatch)
    command = *SWEEP, "--vary", "dg.test.do_test", "none,one_pass", *make_overrides("out")
    table = cli(*command)
    first, second = read_sweep_runs("out")
    assert first["mean"] != second["mean"] == train("reference")["mean"]
    shutil.copy(Path(first["folder"], "results.json"), second["folder"])  # Results for other evaluation settings.
    assert cli(*command) == table


def test_reranked_rows_are_labeled(cli, make_overrides, monkeypatch):
    run_children_in_process(monkeypatch)
    table = cli(*SWEEP, "--vary", "test.rerank", "False,True", *make_overrides("out", "train.max_epoch", 1))
    assert ["(re-ranked)" in line for line in table.splitlines()] == [False, False, True]


def test_adin_rows_share_pretraining_and_match_separate_runs(cli, make_overrides, train, tmp_path, monkeypatch):
    run_children_in_process(monkeypatch)
    cli(*SWEEP, "--vary", "dg.adin.weight", "0.5,3", *make_overrides("out", *ADIN_OVERRIDES))
    (pretraining,) = (tmp_path / "out").glob("*-pretraining")
    for run, weight in zip(read_sweep_runs("out"), (0.5, 3), strict=True):
        assert read_results(run["folder"])["history"][:2] == read_results(pretraining)["history"]  # Includes timings.
        train(f"reference{weight}", *ADIN_OVERRIDES, "dg.adin.weight", weight)
        assert are_weights_equal(load_state_dict(Path(run["folder"])), load_state_dict(tmp_path / f"reference{weight}"))


def test_failed_pretraining_runs_once_and_fails_all_its_rows(cli, make_overrides, tmp_path, monkeypatch):
    run_children_in_process(monkeypatch)
    overrides = make_overrides("out", *ADIN_OVERRIDES, "train.lr", 1e30)
    assert "2 runs failed" in cli(*SWEEP, "--vary", "dg.adin.weight", "0.5,3", *overrides, status=2)
    (log_path,) = (tmp_path / "out").glob("*/train.log")
    for run in read_sweep_runs("out"):
        assert Path(run["folder"]).samefile(log_path.parent) and "train.lr" in run["error"]


def test_key_is_rejected_only_if_no_row_uses_it(cli, make_overrides, monkeypatch):
    mode_flags = run_children_in_process(monkeypatch)
    command = *SWEEP, *make_overrides("out", "train.max_epoch", 1, "dg.train.steps_per_epoch", 1, "adam.beta1", 0.5)
    assert "adam.beta1 has no effect" in cli(*command, status=2)
    cli(*command, "--vary", "train.optim", "sgd,adam")
    assert len(mode_flags) == 2


def test_jobs_run_concurrently_and_match_separate_runs(cli, make_overrides, train, tmp_path):
    (tmp_path / "sweep_barrier.py").write_text(BARRIER_PLUGIN)
    cli(*SWEEP, "--jobs", 2, "--seeds", 2, "--plugin", "sweep_barrier.py", *make_overrides("out"))
    assert [path.read_text() for path in tmp_path.glob("child-*")] == [str(max(1, count_cores() // 2))] * 2
    runs = read_sweep_runs("out")
    assert [run["seed"] for run in runs] == [1, 2]
    for run in runs:
        expected = train(f"reference{run['seed']}", "train.seed", run["seed"])
        assert run["mean"] == pytest.approx(expected["mean"], abs=0.011)  # The thread count may differ.


def test_sigterm_kills_running_child_and_starts_no_other(cli, make_overrides, tmp_path, monkeypatch):
    interpreter = tmp_path / "interpreter"
    interpreter.write_text("#!/bin/sh\necho $$ >> pids\nkill -TERM $PPID\nexec sleep 600\n")
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    with pytest.raises(SystemExit, match="143"):
        cli(*SWEEP, "--seeds", 3, *make_overrides("out"))
    (child_pid,) = (tmp_path / "pids").read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(child_pid), 0)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_child_kills_itself_when_its_parent_is_gone(monkeypatch):
    fake_os = mock.Mock(environ={"DG_PLUGINS_PARENT_PID": "77"}, **{"getppid.side_effect": [77, 1]})
    monkeypatch.setattr(processes, "os", fake_os)
    monkeypatch.setattr(processes.threading.Thread, "start", processes.threading.Thread.run)
    processes.exit_with_parent()
    assert fake_os.getppid.call_count == 2
    fake_os.kill.assert_called_once_with(fake_os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("content", ["notes", "[]", '{"table": 1}', '[{"lr": 0.1}]'])
def test_foreign_summary_file_is_not_overwritten(cli, make_overrides, tmp_path, content):
    (tmp_path / "sweep.json").write_text(content)
    assert "did not write" in cli(*SWEEP, *make_overrides("."), status=2)
    assert read_files(tmp_path) == {tmp_path / "sweep.json": content.encode()}


def test_leave_one_out_matches_separate_runs(cli, make_overrides, train, monkeypatch):
    mode_flags = run_children_in_process(monkeypatch)
    short = "train.max_epoch", 1, "dg.train.steps_per_epoch", 2
    overrides = make_overrides("out", *short, "data.sources", "[a, b, c]")
    command = *SWEEP, "--leave-one-out", *overrides[:2], *overrides[4:]  # Without data.targets.
    header, row = (line.split() for line in cli(*command).splitlines())
    runs = read_sweep_runs("out")
    assert header[2:] == ["a", "b", "c", "rank-1", "mAP"] and [run["fold"] for run in runs] == ["a", "b", "c"]
    assert runs[1]["mean"] == train("reference", *short, "data.sources", "[a, c]", "data.targets", "b")["mean"]
    scores = [run["mean"]["rank1"] for run in runs]
    assert row[1:6] == ["1", *(f"{100 * score:.1f}" for score in (*scores, sum(scores) / 3))]
    assert cli(*command).split()[-1] == row[-1] and len(mode_flags) == 3
    assert "b rank-1" in cli("table", "out")
    assert "two or more entries" in cli(*command, "data.sources", "a", status=2)
    assert "Remove data.targets" in cli(*command, "data.targets", "a", status=2)


def test_leave_one_out_keeps_sources_without_test_images(root):
    dg_plugins.DATASET_REGISTRY.register("train_only")(lambda cfg: dg_plugins.Split([dg_plugins.Record("x.png", "1")]))
    overrides = {"data.root": root, "data.sources": ["a", "train_only", "b"], "dg.sweep_seeds": 2}
    (row,) = plan_sweep(["DG/demo"], {}, overrides, leave_one_out=True)
    assert list(zip(row.folds, (cfg.train.seed for cfg in row.runs))) == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]
    assert row.runs[0].data.sources == ["train_only", str(root / "b")]


def test_mean_omits_a_seed_with_a_failed_fold():
    def build_run(seed, fold, score):
        return {"seed": seed, "fold": fold, "mean": {"rank1": score, "mAP": score}, "targets": {fold: score}}

    failure = {"fold": "b", "folder": "x", "error": "diverged"}
    runs = [build_run(1, "a", 0.2), build_run(1, "b", 0.4), build_run(2, "a", 0.8), failure]
    lines = format_tables([{"table": "t", "row": "r", "runs": runs}]).splitlines()
    assert lines[1].split() == ["r", "1", "50.0", "40.0", "30.0", "30.0"] and "diverged" in lines[2]


def test_rows_with_a_validation_domain_are_trained_separately_and_ranked_by_it(cli, make_overrides, monkeypatch):
    mode_flags = run_children_in_process(monkeypatch)
    overrides = make_overrides("out", "data.sources", "a", "dg.data.validation", "b", "model.name", "baseline_tiny")
    lines = cli(*SWEEP, "--vary", "test.rerank", "False,True", *overrides, "data.targets", "[]").splitlines()
    scores = [read_results(run["folder"])["validation"]["mean"]["mAP"] for run in read_sweep_runs("out")]
    assert mode_flags == ["--resume"] * 2 and "validation mAP" in lines[0] and scores[0] != scores[1]
    assert all(f"{100 * score:.1f}" in line for score, line in zip(scores, lines[1:]))
    assert lines[3] == f"Best row by validation mAP on b: demo test.rerank={scores[1] > scores[0]}"
