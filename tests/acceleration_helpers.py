"""Models and checks that the CPU and GPU tests of accelerated embedding share."""

import numpy as np
import torch
from PIL import Image
from torch import nn

from dg_plugins import load_config
from dg_plugins.data.padded_images import pad_images, resize_padded_images
from dg_plugins.modeling import build_model
from dg_plugins.modeling.inference_model import InferenceModel

ARCHITECTURES = ["baseline_resnet18", "dccdn_resnet50", "osnet_x0_25", "osnet_ibn_x1_0", "baseline_osnet_ain_x0_25"]


def build_inference_model(name, device, size=(64, 32), precision="float32"):
    """Return an untrained model whose BatchNorm layers all have distinct scales and shifts."""
    cfg = load_config(
        None, ["model.name", name, "model.pretrained", False, "data.height", size[0], "data.width", size[1]]
    )
    model = build_model(cfg, 3, 2)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(0.5, 1), layer.bias.uniform_(-0.1, 0.1)
        if name.startswith("dccdn"):
            model.forward_train(torch.randn(2, 3, *size), torch.arange(2))
    return InferenceModel(model.to(device), cfg, precision=precision)


class OverflowingModel(nn.Module):
    """Multiplies uint8 pixels by `scale` in a convolution."""

    def __init__(self, scale, pools=True):
        super().__init__()
        self.convolution, self.pools = nn.Conv2d(3, 3, 1, bias=False).requires_grad_(False), pools
        self.convolution.weight.copy_(scale * torch.eye(3)[..., None, None])

    def forward(self, images):
        maps = self.convolution(images.permute(0, 3, 1, 2).float())
        return maps.float().mean((2, 3)) if self.pools else maps


def check_device_resizing(device):
    rng, size = np.random.default_rng(0), (64, 32)
    shapes = [(1, 1), (1, 50), (64, 32), (32, 16), (768, 700), (900, 20), *rng.integers(1, 200, (12, 2))]
    arrays = [rng.integers(256, size=(*shape, 3), dtype=np.uint8)[..., ::-1] for shape in shapes]
    images = [Image.fromarray(array) for array in arrays]
    expected = np.stack([image.resize(size[::-1], Image.Resampling.BILINEAR) for image in images])
    for inputs in (arrays, images):
        resized = resize_padded_images(pad_images(inputs, size, device.type == "cuda"), size, device)
        errors = np.abs(resized.cpu().numpy().astype(int) - expected)
        assert errors.max() <= 1 and errors.mean() < 0.01
