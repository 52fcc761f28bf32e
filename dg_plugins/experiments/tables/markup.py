"""Escaping of arbitrary text, so that a spreadsheet, Markdown and LaTeX show it literally."""

import html
import re
from collections.abc import Sequence

from ...utils.terminal import escape_control_characters

# An underscore between two alphanumeric characters is literal in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# Some locales split a CSV line at semicolons, which makes the text after one a cell.
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After `\\`, these would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "'": r"\textquotesingle{}"}
    | {'"': r"\texttt{\char34}", "±": r"$\pm$", "Δ": r"$\Delta$", "\N{MINUS SIGN}": "$-$"}
)


def escape_spreadsheet_cell(text: str) -> str:
    """Return `text` on one line, with an apostrophe before anything that a spreadsheet would run as a formula."""
    return _FORMULA_START.sub("'", _flatten_text(text))


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with inline Markdown and HTML syntax escaped."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", html.escape(_flatten_text(text), quote=False))


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped and no ligatures of dashes or commas."""
    return re.sub(r"([-,])(?=\1)", r"\1{}", _flatten_text(text).translate(_LATEX_REPLACEMENTS))


def format_markdown_grid(header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int) -> str:
    """Return a Markdown table of escaped cells. The columns after the first `text_column_count` are right-aligned."""
    lines = [f"| {' | '.join(map(escape_markdown, cells))} |\n" for cells in (header, *rows)]
    lines.insert(1, "|---" * text_column_count + "|--:" * (len(header) - text_column_count) + "|\n")
    return "".join(lines)


def format_latex_grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a `tabular` environment of escaped cells, which needs no package."""
    header_line, *lines = (f"{' & '.join(map(escape_latex, cells))} \\\\" for cells in (header, *rows))
    start = f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([start, r"\hline", header_line, r"\hline", *lines, r"\hline", r"\end{tabular}", ""])


def _flatten_text(text: str) -> str:
    return escape_control_characters(" ".join(text.split())).encode(errors="backslashreplace").decode()
