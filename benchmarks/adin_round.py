"""One round of ADIN beside the literal schedule, which runs the frozen backbone in each of the heads' 30 epochs."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from common import build_config, build_parser, run_isolated, write_market_layout
from torch.nn import functional as F

import dg_plugins
from dg_plugins.utils.runtime import configure_allocator


@dg_plugins.ENGINE_REGISTRY.register("literal")
class LiteralEngine(dg_plugins.ADINEngine):
    def refit_heads(self, completed_epochs: int) -> None:
        if not self.record["adin_rounds"]:  # Before the timed round.
            return super().refit_heads(completed_epochs)
        self.model.eval()
        heads: dict[str, Any] = {"pid": self.model.classifier, "nuisance": self.parts["nuisance"].module}
        for label, head in heads.items():
            head.reset_parameters()
            optimizer = torch.optim.SGD(head.parameters(), 0.1, 0.9)
            for _ in range(self.cfg.dg.adin.head_epochs):
                self.train_loader.sample_epoch()
                for batch in self.train_loader:
                    with torch.no_grad(), torch.autocast(self.device.type, enabled=self.precision == torch.bfloat16):
                        embeddings = self.model.forward_features(batch["img"])
                    losses = [F.cross_entropy(logits, batch[label].to(self.device)) for logits in head(embeddings)]
                    optimizer.zero_grad()
                    torch.stack(losses).sum().backward()
                    optimizer.step()


def measure_round_seconds(root: Path, engine: str, device: str) -> float:
    configure_allocator()
    sizes = "data.height", 128, "data.width", 64, "train.batch_size", 64, "train.max_epoch", 1, "dg.adin.rounds", 1
    cfg = build_config(root, "dualbranch_resnet18", "dg.engine", engine, "dg.device", device, *sizes)
    return dg_plugins.train(cfg)["history"][-1]["seconds"]


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--images", type=int, default=640)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        write_market_layout(Path(directory), args.images)
        for name in ("adin", "literal"):
            print(
                f"{name}: {run_isolated(measure_round_seconds, Path(directory), name, args.device):.1f} s", flush=True
            )
