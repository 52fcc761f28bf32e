"""Validation and hashing of every image before training or embedding starts."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..errors import UserError, format_items
from ..utils.progress import track_progress
from .images import map_chunks, read_bytes, read_image

_CHUNK_SIZE = 256


class AuditResult(NamedTuple):
    """The outcome of `audit_images`, by path."""

    digests: dict[str, int]  # The content digest of each readable file, which identifies copies.
    unreadable: dict[str, str]  # The error message of each other file.


def audit_images(paths: Iterable[str]) -> AuditResult:
    """Decode and hash each of `paths` once, in parallel."""
    unique_paths, result = list(dict.fromkeys(paths)), AuditResult({}, {})
    chunks = map_chunks(_audit_chunk, unique_paths, _CHUNK_SIZE)
    for chunk in track_progress(chunks, "Checking images", -(-len(unique_paths) // _CHUNK_SIZE)):
        result.digests.update(chunk.digests)
        result.unreadable.update(chunk.unreadable)
    return result


def compute_digests(paths: Iterable[str]) -> dict[str, int]:
    """Return the content digest of each of `paths`.

    Raises:
        UserError: An image cannot be read or decoded.
    """
    digests, unreadable = audit_images(paths)
    if unreadable:
        raise UserError(
            f"{len(unreadable)} images cannot be read; `dg-reid check` lists all:{format_items(unreadable.values())}"
        )
    return digests


def compute_digest(content: bytes) -> int:
    """Return the first 8 bytes of the SHA-256 of `content`, as a signed integer."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)


def _audit_chunk(paths: Sequence[str]) -> AuditResult:
    result = AuditResult({}, {})
    for path in paths:
        try:
            read_image(path, content := read_bytes(path))
            result.digests[path] = compute_digest(content)
        except UserError as error:
            result.unreadable[path] = str(error)
    return result
