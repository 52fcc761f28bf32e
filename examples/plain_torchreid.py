"""DCCD and CaNE in a plain torchreid script, on the generated data: python examples/plain_torchreid.py [EPOCHS]"""

import sys

import torch
import torchreid
from torch import Tensor, nn
from torch.nn import functional as F

import dg_plugins


def build_block(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, 2, 1), nn.BatchNorm2d(out_channels), nn.ReLU())


class Net(nn.Module):
    def __init__(self, identities: int, domains: int, cameras: int) -> None:
        super().__init__()
        self.early, self.neck = build_block(3, 16), dg_plugins.DCCD(16, domains)
        self.late = nn.Sequential(
            build_block(16, 64), build_block(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.BatchNorm1d(128)
        )
        self.identity, self.camera = nn.Linear(128, identities), nn.Linear(128, cameras)

    def forward(self, images: Tensor) -> Tensor:
        return self.late(self.neck(self.early(images)))  # Do-test


class Engine(torchreid.engine.Engine):
    def __init__(self, data: torchreid.data.ImageDataManager) -> None:
        super().__init__(data, use_gpu=False)
        self.model = Net(data.num_train_pids, len(data.sources), data.num_train_cams)
        self.optimizer = torchreid.optim.build_optimizer(self.model, lr=0.01)
        self.register_model(
            "model", self.model, self.optimizer, torchreid.optim.build_lr_scheduler(self.optimizer, stepsize=20)
        )
        cameras = torch.tensor([item[2] for item in data.train_loader.dataset.train])
        self.camera_frequencies = cameras.bincount() / len(cameras)

    def forward_backward(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        net = self.model
        maps = net.early(batch["img"])
        restyled, _ = net.neck.intervene(maps, batch["dsetid"])
        embeddings = net.late(torch.cat([maps, restyled]))
        losses = {
            "identity": F.cross_entropy(net.identity(embeddings), batch["pid"].repeat(2)),
            "camera": F.cross_entropy(net.camera(embeddings.detach()), batch["camid"].repeat(2)),
            "cane": dg_plugins.cane_loss(
                F.linear(embeddings, net.camera.weight.detach(), net.camera.bias.detach()), self.camera_frequencies
            ),
        }
        self.optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        self.optimizer.step()
        return losses


if __name__ == "__main__":
    sources = ["dg_demo_street", "dg_demo_mall"]
    data = torchreid.data.ImageDataManager(sources=sources, targets="dg_demo_unseen", height=64, width=32, workers=0)
    Engine(data).run(
        save_dir="log/plain_torchreid", max_epoch=int(sys.argv[1]) if sys.argv[1:] else 5, dist_metric="cosine"
    )
