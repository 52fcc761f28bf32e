"""Download of the benchmarks that their authors offer publicly."""

import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path

import gdown
from filelock import FileLock

from ..errors import UserError, check_choice
from .datasets import BENCHMARKS
from .datasets.base import Benchmark

_MAX_EXTRACTED_BYTES = 2**31


def fetch_benchmark(name: str, root: Path, url: str = "") -> Path:
    """Download and extract a benchmark unless it is present, and return its directory.

    Args:
        name: The benchmark's name.
        root: The data root.
        url: Overrides the authors' URL.

    Raises:
        UserError: There is no public download, the destination is in use, or the download fails or is invalid.
    """
    check_choice("data set", name, BENCHMARKS)
    benchmark = BENCHMARKS[name]
    if existing_directory := benchmark.find_directory(root):
        return existing_directory
    if not benchmark.url:
        raise UserError(
            f"{name} has no public download that this command can use.\n{benchmark.format_missing_message(root)}"
        )
    directory = root / benchmark.directory.split("/")[0]
    if directory.exists() and any(directory.iterdir()):
        raise UserError(f"{directory} exists but does not contain {name}. Move it, then run this again.")
    print(
        f"Terms: {name} shows real people. It is for research only, must not be redistributed, and its authors ask "
        f"to be cited.\nBy using it you accept their full terms: {benchmark.home}",
        flush=True,
    )
    archive = root / f".{name}-download" / f"{name}.zip"
    archive.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(archive.with_name("lock")):
        try:
            gdown.download(url or benchmark.url, str(archive), resume=True, use_cookies=False, timeout=60)
        except Exception as error:  # gdown raises its own types and those of requests.
            raise UserError(
                f"The download was interrupted: {error}\nRun this again to resume it, or get the data set from "
                f"{benchmark.home}"
            ) from error
        try:
            _extract_archive(archive, directory, benchmark)
        except (zipfile.BadZipFile, zlib.error) as error:
            archive.unlink()
            raise UserError(
                f"The download is invalid ({error}). Run this again, or get it from {benchmark.home}"
            ) from error
    shutil.rmtree(archive.parent)
    return directory


def _extract_archive(archive: Path, directory: Path, benchmark: Benchmark) -> None:
    """Extract atomically. `zipfile` writes symbolic links as regular files, so none can escape `directory`."""
    with zipfile.ZipFile(archive) as zip_file, tempfile.TemporaryDirectory(dir=archive.parent) as temporary_directory:
        extracted = Path(temporary_directory, directory.name)
        if not all((extracted / name).resolve().is_relative_to(extracted.resolve()) for name in zip_file.namelist()):
            raise zipfile.BadZipFile("it has a path outside its directory")
        if sum(member.file_size for member in zip_file.infolist()) > _MAX_EXTRACTED_BYTES:
            raise zipfile.BadZipFile(f"it extracts to more than {_MAX_EXTRACTED_BYTES:,} bytes")
        zip_file.extractall(extracted)
        if benchmark.find_directory(Path(temporary_directory)) is None:
            raise zipfile.BadZipFile(f"it does not contain {benchmark.name}")
        extracted.replace(directory)
