"""Writing and recognizing exports in OpenVINO's IR format: an `.xml` graph and a `.bin` weights file."""

import hashlib
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .runtimes import METADATA_KEY, WEIGHTS_DIGEST_KEY, import_openvino


def save_openvino(graph: Any, metadata: str, path: Path) -> None:
    """Write `graph` to `path` and to the `.bin` file beside it, with `metadata` and the `.bin` file's digest.

    OpenVINO converts a model to bfloat16 or float16 wherever the device supports it, and ignores a precision hint
    stored in the model. Each layer therefore gets the attribute `precise`, which exempts it from that conversion.

    Raises:
        OSError: A file cannot be written completely.
    """
    graph.set_rt_info(metadata, METADATA_KEY)
    graph.set_rt_info("pending", WEIGHTS_DIGEST_KEY)
    try:
        import_openvino().save_model(graph, path, compress_to_fp16=False)
        tree = ElementTree.parse(path)
    except (RuntimeError, ElementTree.ParseError) as error:  # OpenVINO reports no errno, and may truncate silently.
        raise OSError("OpenVINO could not save the complete model") from error
    for layer in tree.iterfind("layers/layer"):
        runtime_info = layer.find("rt_info")
        if runtime_info is None:
            runtime_info = ElementTree.SubElement(layer, "rt_info")
        ElementTree.SubElement(runtime_info, "attribute", name="precise", version="0")
    for element in _find_digest_elements(tree):
        element.set("value", _compute_file_digest(path.with_suffix(".bin")))
    tree.write(path, "utf-8", xml_declaration=True)


def is_openvino_export(xml_path: Path) -> bool:
    """Return whether dg_plugins wrote the XML file `xml_path`."""
    return bool(_find_digest_elements(ElementTree.parse(xml_path)))


def is_weights_file_of(weights_path: Path, xml_path: Path) -> bool:
    """Return whether `weights_path` has the digest that the export `xml_path` records."""
    elements = _find_digest_elements(ElementTree.parse(xml_path))
    return any(element.get("value") == _compute_file_digest(weights_path) for element in elements)


def _find_digest_elements(tree: Any) -> list[ElementTree.Element]:
    """OpenVINO stores a key as the element's tag or, in recent releases, as its attribute `name`."""
    return [element for element in tree.iterfind("rt_info/*") if element.get("name", element.tag) == WEIGHTS_DIGEST_KEY]


def _compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
