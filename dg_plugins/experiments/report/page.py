"""A self-contained HTML page that compares runs."""

import base64
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...errors import UserError
from ...utils.files import check_format, read_json, write_atomically
from ...utils.outputs import Recognizer, check_output_paths
from ..results import RESULTS_FORMAT
from ..run_directory import RunDirectory
from . import plots, score_table
from .ranked_lists import REPORT_SOFTWARE, read_png_software
from .sections import ReportFigure, build_run_section

_PAGE_SIGNATURE = b'<!doctype html><html lang="en"><meta charset="utf-8"><title>ReID report</title>'


def write_report(run_paths: Sequence[Path], page_path: Path) -> str:
    """Write the report, with its figures as `<stem>-<name>.png` and its table as `<stem>.md` beside it.

    Args:
        run_paths: The directories of finished runs, or a file in each.
        page_path: The HTML file.

    Returns:
        The Markdown table.

    Raises:
        UserError: A run is not finished, or one of the files must not be overwritten. Nothing is written then.
    """
    directories = _assign_run_names(run_paths)
    runs = {name: _read_results(directory) for name, directory in directories.items()}
    sections = [
        build_run_section(name, f"run{number}", directories[name], results)
        for number, (name, results) in enumerate(runs.items(), 1)
    ]
    cmc_figure = _build_cmc_figure(runs)
    figures = {
        page_path.with_name(f"{page_path.stem}-{figure.name}.png"): figure
        for figure in [cmc_figure, *(figure for section in sections for figure in section.figures)]
        if figure
    }
    markdown_path = page_path.with_suffix(".md")
    recognizers: dict[Path, Recognizer] = {page_path: _is_report_page, markdown_path: score_table.is_markdown_table}
    check_output_paths(recognizers | dict.fromkeys(figures, functools.partial(_is_report_figure, page_path)))

    pngs = {path: figure.render_png() for path, figure in figures.items()}
    score_rows = [row for name, results in runs.items() for row in score_table.iter_score_rows(name, results)]
    markdown = score_table.format_markdown_table(score_rows)
    page = _load_template().render(
        header=score_table.HEADER,
        score_rows=score_rows,
        cmc_figure=cmc_figure,
        sections=sections,
        encoded_figures={figures[path].name: base64.b64encode(png).decode() for path, png in pngs.items()},
    )
    for path, png in pngs.items():
        write_atomically(path, png)
    for path, text in ((markdown_path, markdown), (page_path, page)):
        write_atomically(path, text.encode(errors="backslashreplace"))
    return markdown


def _assign_run_names(run_paths: Sequence[Path]) -> dict[str, RunDirectory]:
    """Name each run by its path relative to the runs' common ancestor."""
    paths = list(dict.fromkeys(path.resolve().parent if path.is_file() else path.resolve() for path in run_paths))
    ancestor = os.path.commonpath([path.parent for path in paths])
    return {path.relative_to(ancestor).as_posix(): RunDirectory(path) for path in paths}


def _read_results(directory: RunDirectory) -> dict[str, Any]:
    if not directory.results.is_file():
        raise UserError(f"{directory.path} has no results.json. Specify the data.save_dir of a finished run.")
    results = read_json(directory.results)
    if not (isinstance(results, dict) and {"format_version", "model_name"} <= results.keys()):
        raise UserError(f"{directory.results} was not written by a run. Specify the data.save_dir of a finished run.")
    check_format(directory.results, results["format_version"], RESULTS_FORMAT)
    return results


def _build_cmc_figure(runs: Mapping[str, Any]) -> ReportFigure | None:
    if not any(results["targets"] for results in runs.values()):
        return None
    labeled_runs = {score_table.format_run_label(name, results): results for name, results in runs.items()}
    return ReportFigure("cmc", "CMC curves", functools.partial(plots.plot_cmc_curves, labeled_runs))


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["basename"] = os.path.basename
    return environment.get_template("page.html.jinja")


def _is_report_page(path: Path) -> bool:
    return path.read_bytes().startswith(_PAGE_SIGNATURE)


def _is_report_figure(page_path: Path, path: Path) -> bool:
    """Identify a figure by its metadata or, since release 0.1.0 wrote none, by its copy in the existing page."""
    return read_png_software(path) == REPORT_SOFTWARE or base64.b64encode(path.read_bytes()) in page_path.read_bytes()
