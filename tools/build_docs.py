"""Generate the config reference, the API reference, and the tables of docs/figures.yml in the other pages."""

import inspect
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

import dg_plugins
from dg_plugins.config.host_keys import HOST_KEY_NAMES, UNSUPPORTED_KEYS
from dg_plugins.config.keys import KEYS, Key
from dg_plugins.registry import Registry

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_GENERATED_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MODULE_PREFIX = re.compile(r"\b(?:(?:[a-z_]+|PIL|Image)\.)+(?=[A-Za-z])")
_INTERNAL_METHODS = {
    *("configure_optimizers", "check_open_layers", "two_stepped_transfer_learning", "forward_backward", "update_lr"),
    *("apply_weight_overrides", "save_model", "finish_restoring", "format_summary", "get_model_file", "add_listener"),
    "build_embedder",
}


def format_table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    """Return a Markdown table. None is an empty cell."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join('' if cell is None else str(cell) for cell in line)} |\n" for line in lines)


def format_key(name: str, key: Key) -> list[str]:
    """Return the cells that describe one config key."""
    values = ", ".join(f"`{choice}`" for choice in key.choices)
    if key.minimum is not None:
        values = f"at least {key.minimum}" if key.maximum is None else f"{key.minimum} to {key.maximum}"
    requirements = "; ".join(requirement.description for requirement in key.requirements)
    description = f"{key.description} Requires {requirements}." if requirements else key.description
    return [f"`{name}`", f"`{key.default!r}`", values, description.strip()]


def format_keys(names: Iterable[str]) -> str:
    """Return a table of the config keys `names`, grouped by section."""
    names = sorted(names, key=lambda name: name.rpartition(".")[0])
    return format_table(["Key", "Default", "Values", "Description"], (format_key(name, KEYS[name]) for name in names))


def iter_api_entries(name: str, value: Any) -> Iterator[str]:
    """Yield the signature and docstring of `value`, and of a class's own documented methods."""
    if fields := getattr(value, "_fields", None):
        signature = f"({', '.join(fields)})"
    elif value is dg_plugins.Embedder or (inspect.isclass(value) and "__init__" not in vars(value)):
        signature = ""
    else:
        signature = re.sub(r"^\(self(, )?", "(", _MODULE_PREFIX.sub("", str(inspect.signature(value))))
    yield f"{name}{signature}\n{re.sub(r'(?m)^(?=.)', '    ', inspect.cleandoc(value.__doc__))}"
    for method_name, method in vars(value).items() if inspect.isclass(value) else ():
        is_public = method_name == "__call__" or not (method_name.startswith("_") or method_name in _INTERNAL_METHODS)
        if is_public and inspect.isfunction(method) and method.__doc__:
            yield from iter_api_entries(f"{name}.{method_name}", method)


def format_api() -> str:
    """Return a section for each public function and class."""
    values = {name: getattr(dg_plugins, name) for name in dg_plugins.__all__} | {"Registry": Registry}
    sections = {name: "\n\n".join(iter_api_entries(name, value)) for name, value in values.items() if callable(value)}
    return "\n".join(f"## {name}\n\n```text\n{text}\n```\n" for name, text in sections.items())


def build_pages() -> dict[Path, str]:
    """Return each page's text, with the content of every `<!-- generated: NAME -->` block replaced."""
    figures = yaml.safe_load((DOCS_DIRECTORY / "figures.yml").read_text(encoding="utf-8"))
    blocks = {name: format_table(table["columns"], table["rows"]) for name, table in figures.items()}
    blocks["api"] = format_api()
    blocks["dg_keys"] = format_keys(name for name in KEYS if name not in HOST_KEY_NAMES)
    blocks["host_keys"] = format_keys(name for name in KEYS if name in HOST_KEY_NAMES - UNSUPPORTED_KEYS.keys())
    reasons = itertools.groupby(UNSUPPORTED_KEYS, UNSUPPORTED_KEYS.get)
    rows = [[", ".join(f"`{name}`" for name in names), reason] for reason, names in reasons]
    blocks["unsupported_keys"] = format_table(["Keys", "Reason"], rows)
    return {
        page: _GENERATED_BLOCK.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n{match[3]}", page.read_text("utf-8"))
        for page in DOCS_DIRECTORY.glob("*.md")
    }


if __name__ == "__main__":
    for path, page_text in build_pages().items():
        path.write_text(page_text, encoding="utf-8")
