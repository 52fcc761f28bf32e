"""`dg-reid export`: equivalence with PyTorch, output paths, write errors and telemetry."""

import copy
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import REPO
from PIL import Image

import dg_plugins
from dg_plugins import UserError
from dg_plugins.inference import export, runtimes

pytest.importorskip("onnxscript")

FORMAT1_DIRECTORY = REPO / "tests/fixtures/format1"
FORMAT1_MODEL = FORMAT1_DIRECTORY / "model.pth"
requires_openvino = pytest.mark.skipif(not importlib.util.find_spec("nncf"), reason="requires the openvino extra")


def compute_cosines(model_path, export_path, root):
    image_paths = sorted((root / "c").iterdir())[:13]
    return (dg_plugins.load(model_path)(image_paths) * dg_plugins.load(export_path)(image_paths)).sum(1)


def read_working_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.fixture(scope="module")
def traced_graph(finished_run):
    return export.convert_to_onnx(export.load_inference_model(finished_run / "model.pth", "cpu", None, None)[0])


@pytest.fixture
def run_export(cli, finished_run, traced_graph, monkeypatch):
    """Return a function that exports `finished_run`'s model to a path. The graph is traced once per module."""
    monkeypatch.setattr(export, "convert_to_onnx", lambda *_: copy.deepcopy(traced_graph))
    model_path = finished_run / "model.pth"
    return lambda output, *arguments, status=0: cli("export", model_path, "-o", output, *arguments, status=status)


@pytest.mark.parametrize(
    "overrides",
    [
        "dg.model.neck_stage 3 dg.dccd.eps 0.001 dg.model.instance_norm 1",  # 128 channels at two positions
        "model.name dualbranch_tiny dg.model.neck dccd dg.test.do_test exact dg.test.flip True dg.model.pooling gem",
        "model.name striped_tiny dg.model.instance_norm 2 dg.test.flip True data.height 96",  # Six rows, four stripes
        "model.name dccdn_test_vit train.optim adamw train.lr 0.001",
        "model.name dccdn_mobilenetv2_dualnorm data.height 64 data.width 64",  # 24 channels
        "model.name osnet_x0_25 dg.model.neck_stage 2",
    ],
)
def test_onnx_matches_pytorch_for_any_batch_size(train, cli, root, overrides):
    train("out", *overrides.split(), "data.targets", "[]")
    assert "Cosine with PyTorch" in cli("export", "out/model.pth", "-o", "m.onnx")
    assert compute_cosines("out/model.pth", "m.onnx", root).min() > 0.999
    assert str(REPO).encode() not in Path("m.onnx").read_bytes()


@pytest.mark.parametrize(
    ("input_format", "mean", "std"),
    [("ultralytics", 0, 1), ("boxmot", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))],
)
def test_tracker_export_takes_the_trackers_input(finished_run, root, input_format, mean, std):
    checkpoint = torch.load(finished_run / "model.pth")
    checkpoint["config"] |= {"data.norm_mean": [0.3, 0.5, 0.6], "data.norm_std": [0.3, 0.2, 0.25]}
    torch.save(checkpoint, "model.pth")
    export.export_model("model.pth", "m.onnx", input_format=input_format)
    session = runtimes.import_onnxruntime().InferenceSession("m.onnx")
    (graph_input,), (graph_output,) = session.get_inputs(), session.get_outputs()
    assert (graph_input.type, graph_input.shape) == ("tensor(float)", ["batch", 3, 32, 16])
    assert graph_output.shape == ["batch", 256]
    pixels = np.stack([Image.open(path).resize((16, 32)) for path in sorted((root / "c").iterdir())[:5]])
    batch = ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2).astype(np.float32)
    expected = dg_plugins.load("model.pth")(pixels)
    np.testing.assert_allclose(session.run(None, {"images": batch})[0], expected, atol=2e-3)
    np.testing.assert_allclose(dg_plugins.load("m.onnx")(pixels), expected, atol=2e-3)


def test_invalid_input_format_is_refused(cli):
    assert ".onnx" in cli("export", FORMAT1_MODEL, "-o", "m.xml", "--input-format", "boxmot", status=2)
    with pytest.raises(UserError, match="Did you mean 'boxmot'"):
        export.export_model(FORMAT1_MODEL, "m.onnx", input_format="BoxMOT")
    assert not read_working_directory()


def test_mismatching_export_is_discarded(cli, finished_run, monkeypatch):
    monkeypatch.setattr("dg_plugins.modeling.necks.dccd_export._ExportedDCCD.forward", lambda _, maps: maps)
    shutil.copy(FORMAT1_DIRECTORY / "model.onnx", "m.onnx")
    expected_files = read_working_directory()
    assert "differs from PyTorch" in cli("export", finished_run / "model.pth", "-o", "m.onnx", status=2)
    assert read_working_directory() == expected_files


@requires_openvino
def test_openvino_matches_pytorch_in_float32_and_int8_without_telemetry(cli, run_export, finished_run, root):
    model_path = finished_run / "model.pth"
    run_export("float.xml")
    run_export("int8.xml", "--int8", root / "c")
    assert not [name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")]
    assert compute_cosines(model_path, "float.xml", root).min() > 0.999
    # Whitening a small feature map amplifies quantization noise.
    assert compute_cosines(model_path, "int8.xml", root).mean() > 0.93
    norms = np.linalg.norm(dg_plugins.load("int8.xml")(sorted((root / "c").iterdir())), axis=1)
    np.testing.assert_allclose(norms, 1, atol=1e-4)
    assert Path("int8.bin").stat().st_size < Path("float.bin").stat().st_size / 3
    cli("index", "int8.xml", root / "a", "-o", "ix")
    assert "1.000" in cli("search", "ix", root / "a/0001_c1_0.png")
    Path("float.bin").write_bytes(bytes(Path("float.bin").stat().st_size))
    with pytest.raises(UserError, match=r"float\.bin"):
        dg_plugins.load("float.xml")


@requires_openvino
def test_openvino_nodes_are_exempt_from_precision_conversion(run_export):
    run_export("m.xml")
    nodes = runtimes.import_openvino().Core().read_model("m.xml").get_ops()
    assert "MatMul" in {node.get_type_name() for node in nodes}
    for node in nodes:  # The attribute's key depends on OpenVINO's release.
        assert {"precise_0", "DisablePrecisionConversion_0"} & set(node.get_rt_info()), node


@pytest.mark.parametrize(
    ("output", "existing_name", "content"),
    [
        ("m.onnx", "m.onnx", b"notes"),
        ("m.onnx", "m.onnx", b"\x08\x0a"),  # A ModelProto without dg_plugins' metadata
        pytest.param("m.xml", "m.xml", b"<net><rt_info/></net>", marks=requires_openvino),
        pytest.param("m.xml", "m.bin", b"weights of another model", marks=requires_openvino),
    ],
)
def test_foreign_files_are_not_overwritten(run_export, output, existing_name, content):
    Path(existing_name).write_bytes(content)
    assert existing_name in run_export(output, status=2)
    assert read_working_directory() == {existing_name: content}


@requires_openvino
def test_source_model_is_not_overwritten_by_the_weights_file(cli):
    shutil.copy(FORMAT1_MODEL, "m.bin")
    assert "is an input" in cli("export", "m.bin", "-o", "m.xml", status=2)
    assert read_working_directory() == {"m.bin": FORMAT1_MODEL.read_bytes()}


def test_format1_export_is_replaced(run_export, finished_run, root):
    shutil.copy(FORMAT1_DIRECTORY / "model.onnx", "m.onnx")
    run_export("m.onnx")
    assert compute_cosines(finished_run / "model.pth", "m.onnx", root).min() > 0.9999


@requires_openvino
def test_openvino_export_is_replaced_unless_its_weights_file_is_foreign(run_export):
    run_export("m.xml")
    run_export("m.xml")
    Path("m.bin").write_bytes(b"weights of another model")
    assert "m.bin" in run_export("m.xml", status=2)
    assert Path("m.bin").read_bytes() == b"weights of another model"


@pytest.mark.parametrize("output", ["m.onnx", pytest.param("m.xml", marks=requires_openvino)])
def test_write_error_is_reported_and_preserves_the_previous_export(run_export, output):
    """A file size limit makes writes fail as a full disk does: at the start of a file, and at its last byte."""
    resource = pytest.importorskip("resource")
    run_export(output)
    expected_files, limits = read_working_directory(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for max_bytes in (1000, *(len(content) - 1 for content in expected_files.values())):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
        try:
            message = run_export(output, status=2)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert f"Cannot write {output}" in message
        assert "Free disk space" in message
        assert read_working_directory() == expected_files


def test_onnxruntime_telemetry_is_disabled_before_the_import(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr(runtimes, "import_extra", lambda *_: mock.Mock(value=os.environ.get("ORT_DISABLE_TELEMETRY")))
    assert runtimes.import_onnxruntime().value == "1"


def test_tf32_is_disabled_on_cuda_for_earlier_exports_only(run_export, monkeypatch):
    run_export("m.onnx")
    runtime = runtimes.import_onnxruntime()
    create_session, set_providers = runtime.InferenceSession, mock.Mock()
    monkeypatch.setattr(create_session, "set_providers", set_providers)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    monkeypatch.setattr(
        runtime,
        "InferenceSession",
        lambda content, options, _: create_session(content, options, ["CPUExecutionProvider"]),
    )
    dg_plugins.load("m.onnx", "cuda")
    set_providers.assert_not_called()
    monkeypatch.setenv("LOCAL_RANK", "3")
    dg_plugins.load(FORMAT1_DIRECTORY / "model.onnx", "cuda")
    set_providers.assert_called_once_with([("CUDAExecutionProvider", {"device_id": "3", "use_tf32": "0"})])


@requires_openvino
def test_signal_is_handled_after_another_thread_frees_an_openvino_model(run_export):
    run_export("m.xml")
    script = """
import gc, signal, threading, dg_plugins
embedders = [dg_plugins.load("m.xml")]
thread = threading.Thread(target=lambda: (embedders.clear(), gc.collect()))
thread.start(), thread.join()
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "handled\n"
