"""Simulation of reduced-precision runtimes: rounding nodes are inserted into an ONNX graph that runs in float32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dg_plugins.inference.runtimes import import_onnxruntime

PRODUCT_OPERATORS = {"MatMul", "Gemm", "Conv"}
DISCARDED_BITS = {"tf32": 13, "bfloat16": 16}


def run_with_rounding(proto, inputs, precision, is_rounded=lambda node: True):
    """Return the graph's output with `precision` simulated in the nodes that `is_rounded` selects.

    "tf32" rounds the operands of products, as CUDA does. "bfloat16" also rounds the float32 output of every node,
    which is more than OpenVINO rounds, since it fuses nodes. "float32" rounds nothing.
    """
    if precision != "float32":
        proto = onnx.shape_inference.infer_shapes(proto)
        _insert_rounding_nodes(proto.graph, precision, is_rounded)
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = runtime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {proto.graph.input[0].name: inputs})[0]


def _insert_rounding_nodes(graph, precision, is_rounded):
    float_names = {value.name for value in graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    graph.initializer.append(numpy_helper.from_array(np.float32(2 ** DISCARDED_BITS[precision] + 1), "splitter"))
    nodes = []

    def append_rounding(source, target):
        """Veltkamp's splitting, which rounds to the nearest value with fewer significand bits."""
        nodes.append(helper.make_node("Mul", [source, "splitter"], [f"{target}/scaled"]))
        nodes.append(helper.make_node("Sub", [f"{target}/scaled", source], [f"{target}/difference"]))
        nodes.append(helper.make_node("Sub", [f"{target}/scaled", f"{target}/difference"], [target]))
        return target

    for node in graph.node:
        nodes.append(node)
        if not is_rounded(node) or node.op_type == "Constant":
            continue
        if node.op_type in PRODUCT_OPERATORS:
            nodes.pop()
            node.input[:2] = [append_rounding(name, f"{name}/{len(nodes)}") for name in node.input[:2]]
            nodes.append(node)
        for index, name in enumerate(node.output):
            if precision == "bfloat16" and name in float_names:
                node.output[index] = f"{name}/unrounded"
                append_rounding(node.output[index], name)
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer, value_info=graph.value_info)
    )
