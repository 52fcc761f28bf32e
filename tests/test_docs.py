"""Runs the docs as a new user would: the README's walk-through, then every `sh`, `python` and `yaml` block."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import REPO, SHORT_RUN, write_site
from PIL import Image

from dg_plugins import load_config

PAGES = [REPO / "README.md", *sorted((REPO / "docs").glob("*.md"))]
SMALL = ["model.name", "baseline_tiny", "model.pretrained", False, *SHORT_RUN[4:]]


def read_code_blocks(language):
    return [text for page in PAGES for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def test_the_snippets_run(cli, tmp_path):
    write_site(tmp_path / "site", "site", identity_count=60, cameras=3, shots=1)
    Image.open("site/0001_c1_0.png").save("query.jpg")
    lines = [line for text in read_code_blocks("sh") for line in text.replace("\\\n", "").splitlines()]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dg-reid")]
    assert {"check", "train", "report", "index", "search", "export"} <= {command[0] for command in commands}
    for command in dict.fromkeys(map(tuple, commands)):
        cli(*command, *SMALL * (command[0] == "train" and "--eval-only" not in command))
    subprocess.run([sys.executable, "-c", "\n".join(read_code_blocks("python"))], check=True)
    for text in read_code_blocks("yaml"):
        Path("own.yml").write_text(text)
        cli("train", "--config-file", "own.yml", *SMALL, "model.name", "dccdn_tiny", "data.save_dir", "own")
        shutil.rmtree("own")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_config_names_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for name in re.findall(r"[` ](DG/[\w/]+)[` \n]", page.read_text()):
        assert (REPO / "configs" / name).is_dir() or load_config(name)


def test_generated_blocks_are_current():
    pages = runpy.run_path(str(REPO / "tools/build_docs.py"))["build_pages"]()
    assert [page.name for page, text in pages.items() if page.read_text() != text] == [], "Run: make docs"


def test_the_wheel_holds_every_module_and_config_and_runs_outside_the_checkout(tmp_path, monkeypatch):
    shutil.copytree(REPO, "copy", ignore=shutil.ignore_patterns(".*", "log", "reid-data", "build", "*.egg-info"))
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd="copy", check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall("installed")
    for source, destination, pattern in ("dg_plugins", "", "*.py"), ("configs", "dg_plugins", "*.yml"):
        for path in (REPO / source).rglob(pattern):
            assert Path("installed", destination, path.relative_to(REPO)).is_file()
    assert Path("installed/dg_plugins_launcher.py").is_file()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "installed"))
    find = "from dg_plugins.config import find_config; print(find_config('DG/demo'))"
    assert str(tmp_path / "installed") in subprocess.check_output([sys.executable, "-c", find], text=True)
