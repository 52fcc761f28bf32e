"""Standard streams that escape control characters and outlive the reader of their pipe."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from typing import TextIO

# C0 and C1 controls except tab and line feed, and the bidirectional overrides and isolates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# tqdm starts each write with a carriage return, and moves between nested bars in writes of their own.
_PROGRESS_BAR_PREFIX = re.compile(r"\r|(?:\x1b\[A)+\Z")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with `\uXXXX`, which inside a JSON string denotes the same character."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class SanitizedStream(io.TextIOBase):
    """Writes escaped text to each of `streams`, and discards the text for a stream whose pipe is closed.

    Args:
        streams: The destinations. The first one determines `encoding` and `fileno`.
        allow_progress_bars: Preserve the cursor movements of progress bars.
    """

    def __init__(self, *streams: TextIO | None, allow_progress_bars: bool = False) -> None:
        self._streams = [stream for stream in streams if stream is not None] or [io.StringIO()]
        self._allow_progress_bars = allow_progress_bars

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._streams[0], "encoding", None) or "utf-8"

    def fileno(self) -> int:
        return self._streams[0].fileno()

    def isatty(self) -> bool:
        """Return False unless progress bars are allowed, so that libraries emit no color codes."""
        return self._allow_progress_bars and self._streams[0].isatty()

    def write(self, text: str) -> int:
        match = _PROGRESS_BAR_PREFIX.match(text) if self._allow_progress_bars else None
        prefix = match[0] if match else ""
        escaped = prefix + escape_control_characters(text[len(prefix) :])
        for stream in self._streams:
            encoding = getattr(stream, "encoding", None) or "utf-8"
            with contextlib.suppress(BrokenPipeError):
                stream.write(escaped.encode(encoding, "backslashreplace").decode(encoding))
                if prefix or "\n" in text:
                    stream.flush()
        return len(text)

    def flush(self) -> None:
        for stream in self._streams:
            with contextlib.suppress(BrokenPipeError, ValueError):  # A closed file raises ValueError.
                stream.flush()


@contextlib.contextmanager
def sanitize_output() -> Iterator[None]:
    """Route `sys.stdout` and `sys.stderr` through a `SanitizedStream` each."""
    with (
        contextlib.redirect_stdout(SanitizedStream(sys.stdout)),
        contextlib.redirect_stderr(SanitizedStream(sys.stderr, allow_progress_bars=True)),
    ):
        yield
