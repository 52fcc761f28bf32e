"""Conversion of an `InferenceModel` to an ONNX graph."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ..modeling.backbones.base import Renormalize
from ..modeling.inference_model import InferenceModel
from ..modeling.necks.base import Neck
from .input_formats import INPUT_FORMATS

NECK_PREFIX = "neck_"  # Prefix of the names of the export forms' nodes, which are excluded from quantization.


def convert_to_onnx(model: InferenceModel, input_format: str | None = None) -> Any:
    """Return a ModelProto from `images`, uint8 RGB [B, H, W, 3], to `embeddings`, float32 [B, D].

    With `input_format`, a key of `INPUT_FORMATS`, `images` is float32 [B, 3, H, W] in that format.

    Raises:
        RuntimeError: If PyTorch cannot export a layer of `model`.
    """
    model = copy.deepcopy(model)
    example_input = torch.zeros(2, *model.size, 3, dtype=torch.uint8)
    # One value per channel, instead of the whole rows that suit PyTorch.
    scale, shift = (buffer[..., :1].clone() for buffer in (model.normalize.scale, model.normalize.shift))
    model.normalize.scale, model.normalize.shift = scale, shift
    if input_format:
        std = 1 / (255 * scale.flatten())
        mean = -shift.flatten() * std
        model.set_submodule("normalize", Renormalize(*INPUT_FORMATS[input_format], mean.tolist(), std.tolist()).eval())
        example_input = torch.zeros(2, 3, *model.size)
    export_forms = _install_export_forms(model.model)
    translation_table: dict[Any, Any] = {}
    for form in export_forms:
        translation_table |= getattr(form, "translation_table", {})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            model,
            (example_input,),
            input_names=["images"],
            output_names=["embeddings"],
            dynamic_shapes=[{0: "batch"}],
            opset_version=18,
            dynamo=True,
            optimize=False,
            custom_translation_table=translation_table,
        )
    assert program is not None
    proto = program.model_proto
    graph = proto.graph
    _rename_neck_nodes(graph, export_forms)
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")  # They contain stack traces, with the exporting machine's paths.
    return proto


def _install_export_forms(network: nn.Module) -> list[nn.Module]:
    """Replace each neck of `network` that has an export form with that form, and return the forms."""
    forms = []
    for name, neck in list(network.named_modules()):
        if isinstance(neck, Neck) and (form := neck.build_export_form()) is not None:
            network.set_submodule(name, form.eval())
            forms.append(form)
    return forms


def _rename_neck_nodes(graph: Any, export_forms: Sequence[nn.Module]) -> None:
    """Prepend `NECK_PREFIX` to the name of each node that was traced inside a call of an export form."""
    class_names = {type(form).__name__ for form in export_forms}
    for node in graph.node:
        namespace = "".join(entry.value for entry in node.metadata_props if entry.key == "namespace")
        if any(name in namespace for name in class_names):
            node.name = NECK_PREFIX + node.name
