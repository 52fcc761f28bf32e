"""Exports under the reduced precision that runtimes use by default, simulated by `rounding.py`."""

import numpy as np
import pytest
import torch

pytest.importorskip("onnxscript")

import onnx.parser
from rounding import run_with_rounding

from dg_plugins.data.images import read_image, stack_images
from dg_plugins.inference.onnx_graph import convert_to_onnx
from dg_plugins.inference.torch_loading import load_inference_model
from dg_plugins.modeling import DCCD
from dg_plugins.modeling.necks.dccd_export import build_export_form


def compute_cosines(actual, expected):
    actual, expected = (np.reshape(values, (len(values), -1)) for values in (actual, expected))
    return (actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)


def generate_low_rank_images(height, width):
    """Return three uniform images, a vertical gradient and a two-tone image."""
    gradient = np.linspace(0, 255, height)[:, None, None]
    values = [0, 128, 255, gradient, 255 * (gradient > 127)]
    return np.stack([np.broadcast_to(value, (height, width, 3)) for value in values]).astype(np.uint8)


@pytest.mark.parametrize(("precision", "dtype"), [("tf32", torch.float16), ("bfloat16", torch.bfloat16)])
def test_simulation_rounds_like_the_data_type(precision, dtype):
    """float16 has the significand of TF32."""
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[99, 1] x) => (float[99, 1] y) <float[1, 1] w = {1}>'
        "{ y = MatMul(x, w) }"
    )
    values = torch.rand(99, 1) + 0.5
    np.testing.assert_array_equal(run_with_rounding(proto, values.numpy(), precision), values.to(dtype).float())


@pytest.mark.parametrize(("eps", "channel_count", "height"), [(0.001, 67, 32), (0.1, 24, 3)])
def test_neck_matches_pytorch_on_maps_of_any_rank(eps, channel_count, height):
    ranks = (channel_count, 8, 2, 1)
    maps = torch.stack([torch.randn(channel_count, rank) @ torch.randn(rank, height * 4) for rank in ranks])
    maps = torch.cat([maps, maps.relu(), torch.ones_like(maps[:1])]).unflatten(2, (height, 4))
    neck = DCCD(channel_count, 1, eps)
    neck.update(torch.randn(2, channel_count, 32, 4), torch.zeros(2))
    form = build_export_form(neck, exact=False)
    proto = torch.onnx.export(
        form, (maps,), opset_version=18, optimize=False, custom_translation_table=form.translation_table
    ).model_proto
    expected = neck.double()(maps.double()).numpy()
    errors = {
        precision: 1 - compute_cosines(run_with_rounding(proto, maps.numpy(), precision), expected)
        for precision in ("float32", "tf32", "bfloat16")
    }
    assert errors["float32"].max() < 1e-5
    assert errors["tf32"].max() < 2e-3
    # Whitening amplifies the rounding error of its input even in exact arithmetic, which bounds the attainable error.
    input_errors = 1 - compute_cosines(neck(maps.bfloat16().double()).numpy(), expected)
    np.testing.assert_array_less(errors["bfloat16"], 8 * input_errors + 1e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param("dg.dccd.eps 0.001", id="dccdn_eps_0.001"),
        pytest.param("dg.dccd.eps 0.1", id="dccdn_eps_0.1"),
        pytest.param("model.name dccdn_test_vit train.optim adamw train.lr 0.001", id="transformer"),
        pytest.param("model.name baseline_tiny dg.model.instance_norm 2 dg.model.pooling gem", id="instance_norm_gem"),
    ],
)
def test_model_matches_pytorch_under_rounding(train, root, tmp_path, overrides):
    train("out", *overrides.split(), "data.targets", "[]")
    model = load_inference_model(tmp_path / "out/model.pth", "cpu", None, None)[0]
    varied_images = stack_images(map(read_image, sorted((root / "c").iterdir())[::12]), model.size)
    images = np.concatenate([varied_images, generate_low_rank_images(*model.size)])
    expected = model.embed(torch.from_numpy(images)).numpy()
    proto = convert_to_onnx(model)
    varied_count = len(varied_images)
    for precision, min_varied_cosine, min_low_rank_cosine in [("tf32", 0.9999, 0.998), ("bfloat16", 0.99, 0.9)]:
        actual = run_with_rounding(proto, images, precision)
        cosines = compute_cosines(actual, expected)
        assert cosines[:varied_count].min() > min_varied_cosine, precision
        assert cosines[varied_count:].min() > min_low_rank_cosine, precision
        # Cosines alone would pass a collapsed export of a model whose embeddings are all similar.
        np.testing.assert_array_equal((actual @ expected.T).argmax(1)[:varied_count], range(varied_count))
