"""Erasure, interruptions, concurrency and migration."""

import itertools
import json
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import sys
import zlib
from pathlib import Path

import faiss
import numpy as np
import pytest
from gallery_helpers import create_gallery, generate_embeddings, list_matches, read_all_bytes
from helpers import REPO

from dg_plugins import Gallery, UserError

FIXTURES = REPO / "tests/fixtures/format1"
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def start_process(function, *arguments):
    """Run `function` in a forked process, which need not import the package again."""

    def run_function():
        faiss.omp_set_num_threads(1)
        function(*arguments)

    (process := multiprocessing.get_context("fork").Process(target=run_function)).start()
    return process


def wait_for_exit(process):
    process.join(60)
    process.kill()
    return process.exitcode


def run_until_killed(function, step_count):
    """Call `function`, and send this process SIGKILL before the step with the index `step_count`."""
    steps, connect = itertools.count(), sqlite3.connect

    def count_step(is_step):
        if is_step and next(steps) == step_count:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: count_step(statement.strip().startswith(("COMMIT", "VACUUM"))))
        return connection

    sqlite3.connect = connect_traced
    sys.addaudithook(
        lambda event, arguments: count_step(event in ("os.rename", "os.remove") and os.path.exists(arguments[0]))
    )
    function()


def read_stored_embedding(directory, row):
    return faiss.read_index(str(min(Path(directory).glob("*.faiss")))).reconstruct(row).tobytes()


@pytest.fixture
def format1_index():
    """A copy of the fixture, with a second shard in which the image of row 0 has a new embedding."""
    shutil.copytree(FIXTURES / "index", "gallery")
    (index := faiss.IndexFlatIP(32)).add(generate_embeddings(1))
    entries = [["/srv/example/site/0001_c1_0.png", 1]]
    contents = {"faiss": faiss.serialize_index(index).tobytes(), "json": json.dumps(entries).encode()}
    for extension, content in contents.items():
        Path(f"gallery/part-00002.{extension}").write_bytes(content)
    manifest = json.loads(Path("gallery/index.json").read_text())
    checksums = {extension: zlib.crc32(content) for extension, content in contents.items()}
    manifest["parts"].append({"number": 2, "count": 1, "recall": 1.0, "crc32": checksums})
    Path("gallery/index.json").write_text(json.dumps(manifest))


def test_removal_leaves_no_byte_of_the_entries_in_any_file(cli, monkeypatch):
    gallery, embeddings = create_gallery(), generate_embeddings(2000)
    identities = np.random.default_rng(0).choice(["erased-identity", "kept"], 2000)
    tracklets = [f"{identity}-tracklet-{row}" for row, identity in enumerate(identities)]
    for rows in np.split(np.arange(2000), [1500, 1900, 1990]):
        gallery.add(embeddings[rows], identity=identities[rows], tracklet=np.take(tracklets, rows))
    indexes = [faiss.read_index(str(path)) for path in Path("gallery").glob("*.faiss")]
    stored = np.concatenate([index.reconstruct_n() for index in indexes])
    stored = stored[(embeddings @ stored.T).argmax(1)]
    Path("gallery/index-model.pth").unlink()
    assert f"Removed {sum(identities != 'kept')} entries" in cli("remove", "gallery", "--identity", "erased-identity")
    content = read_all_bytes()
    assert b"erased" not in content
    assert [embedding.tobytes() in content for embedding in stored] == list(identities == "kept")
    assert set(list_matches(gallery)) == {"kept"}


def test_remove_command_selects_paths_missing_files_and_times(cli, finished_run, root):
    for directory in ("site", "site2"):
        shutil.copytree(root / "a", directory)
    Path("times.csv").write_text("path,time\nsite/0001_c1_0.png,2024-05-30 23:59\nsite/0001_c1_1.png,2024-05-31\n")
    os.rename("site/0002_c1_0.png", os.fsdecode(b"site/0002_c1_\xff.png"))
    cli("index", finished_run / "model.pth", "site", "site2", "times.csv", "-o", "gallery")
    os.rename("site", "moved")
    os.rename("site2", "moved2")
    assert "Mount or restore" in cli("remove", "gallery", "--missing", status=2)
    os.rename("moved", "site")
    os.rename("moved2", "site2")
    Path("site/0003_c1_0.png").unlink()
    for options, remaining_count in (
        (["--missing"], 63),
        (["--before", "2024-05-31"], 62),
        (["--identity", "0004", "--identity", "0005", "--camera", 1, "--path", "site2"], 58),
        (["--path", "site2/0001_c1_0.png"], 57),
        (["--identity", "nobody"], 57),
        (["--path", "site"], 27),
    ):
        assert f"now holds {remaining_count}" in cli("remove", "gallery", *options)
    assert os.fsencode(Path("site").absolute()) + b"/" not in read_all_bytes()


@pytest.mark.parametrize("operation", ["add", "remove"])
def test_sigkill_at_any_step_leaves_the_old_or_the_new_state(operation):
    create_gallery("original").add(generate_embeddings(6), identity=["erased", "kept"] * 3)
    erased_embedding, states = read_stored_embedding("original", 0), []
    change = {
        "add": lambda: Gallery("gallery").add(generate_embeddings(4, 1), identity="new"),
        "remove": lambda: Gallery("gallery").remove(identity="erased"),
    }[operation]
    for step_count in itertools.count():
        shutil.rmtree("gallery", ignore_errors=True)
        shutil.copytree("original", "gallery")
        exit_code = wait_for_exit(start_process(run_until_killed, change, step_count))
        states.append(list_matches(gallery := Gallery("gallery")))
        gallery.remove(identity="erased")
        assert b"erased" not in (content := read_all_bytes()) and erased_embedding not in content
        if exit_code != -signal.SIGKILL:
            break
    old_state, new_state = ["erased"] * 3 + ["kept"] * 3, states[-1]
    assert exit_code == 0 and len(new_state) == {"add": 10, "remove": 3}[operation]
    assert [state for state, _ in itertools.groupby(states)] == [old_state, new_state] and len(states) > 3


def test_sigkill_at_any_step_of_a_creation_lets_the_next_one_succeed():
    for step_count in itertools.count():
        exit_code = wait_for_exit(start_process(run_until_killed, lambda: create_gallery(), step_count))
        assert create_gallery().add(generate_embeddings(1), identity="x") == 1
        shutil.rmtree("gallery")
        if exit_code != -signal.SIGKILL:
            break
    assert exit_code == 0 and step_count > 2


@pytest.mark.parametrize("max_file_bytes", [100, 50_000], ids=["journal and shard", "database"])
def test_full_disk_leaves_the_index_unchanged(max_file_bytes):
    def run_failing_changes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        with pytest.raises(UserError, match="disk space"):
            gallery.add(generate_embeddings(100, 1), identity="x" * 1000)
        assert list_matches(gallery) == expected

    (gallery := create_gallery()).add(generate_embeddings(20), identity=range(20))
    expected, expected_names = list_matches(gallery), set(os.listdir("gallery"))
    assert wait_for_exit(start_process(run_failing_changes)) == 0
    assert list_matches(gallery) == expected and set(os.listdir("gallery")) == expected_names


def test_concurrent_writers_lose_nothing_and_a_reader_sees_only_whole_changes():
    def run_writer(camera):
        writer = create_gallery()
        for step in range(6):
            writer.add(generate_embeddings(3, [camera, step]), identity=f"{camera}/{step}")
            if step % 2:
                assert writer.remove(identity=f"{camera}/{step - 1}") == 3

    processes, gallery = [start_process(run_writer, camera) for camera in range(3)], create_gallery()
    while any(process.is_alive() for process in processes):
        assert set(np.unique(list_matches(gallery), return_counts=True)[1]) <= {3}
    assert list(map(wait_for_exit, processes)) == [0, 0, 0]
    assert list_matches(gallery) == sorted([f"{camera}/{step}" for camera in range(3) for step in (1, 3, 5)] * 3)


@pytest.mark.parametrize("is_migrated", [False, True])
def test_read_only_index_is_searched_without_writing(format1_index, is_migrated):
    def search_without_privileges():
        os.chdir("gallery")
        if os.geteuid() == 0:  # Permissions do not apply to root, and nobody else can enter pytest's directory.
            os.chroot(".")
            os.setuid(65534)
        assert len(list_matches(Gallery(".", calibration=False), "path")) == 8

    if is_migrated:
        Gallery("gallery").remove(identity="nobody")
    expected_bytes = read_all_bytes()
    for path in (*Path("gallery").iterdir(), Path("gallery")):
        path.chmod(0o555)
    assert wait_for_exit(start_process(search_without_privileges)) == 0
    assert read_all_bytes() == expected_bytes


def test_migration_keeps_results_and_erases_obsolete_rows(format1_index):
    gallery, queries = Gallery("gallery"), generate_embeddings(3)
    expected, obsolete_embedding = gallery.search(queries, 20), read_stored_embedding("gallery", 0)
    assert len(expected[0]["matches"]) == 8 and expected[0]["matches"][0]["similarity"] == pytest.approx(1)
    shutil.copytree("gallery", "original")
    for step_count in itertools.count():
        shutil.rmtree("gallery")
        shutil.copytree("original", "gallery")
        exit_code = wait_for_exit(start_process(run_until_killed, lambda: gallery.remove(identity="x"), step_count))
        assert gallery.search(queries, 20) == expected
        assert gallery.remove(path="/srv/example/site/0004_c2_0.png") == 1
        assert obsolete_embedding not in (content := read_all_bytes()) and b"0004_c2" not in content
        if exit_code != -signal.SIGKILL:
            break
    assert exit_code == 0 and json.loads(Path("gallery/index.json").read_text())["format_version"] == 2


def test_index_command_migrates_and_adds(cli):
    shutil.copytree(FIXTURES / "index", "gallery")
    assert "now holds 16" in cli(
        "index",
        "gallery/index-model.pth",
        "--plugin",
        REPO / "examples/backbone.py",
        FIXTURES / "site",
        "-o",
        "gallery",
    )
    matches = Gallery("gallery").search(FIXTURES / "site/0002_c1_0.png", 2)[0]["matches"]
    assert {(Path(match["path"]).name, match["identity"]) for match in matches} == {
        ("0002_c1_0.png", None),
        ("0002_c1_0.png", "0002"),
    }
