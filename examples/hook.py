"""A hook with checkpointed state: the saved model is the mean of the weights at the end of each epoch.

dg-reid train --plugin examples/hook.py --config-file DG/demo dg.train.hooks [epoch_average]
"""

from typing import Any

from torch import Tensor

import dg_plugins


@dg_plugins.HOOK_REGISTRY.register("epoch_average")
class EpochAverage(dg_plugins.Hook):
    def __init__(self, engine: dg_plugins.BaselineEngine) -> None:
        super().__init__(engine)
        self.sums: dict[str, Tensor] = {}
        self.epoch_count = 0

    def after_epoch(self) -> None:
        state = self.engine.model.state_dict()
        self.sums = {
            key: self.sums.get(key, 0) + value.cpu() for key, value in state.items() if value.is_floating_point()
        }
        self.epoch_count += 1

    def get_weight_overrides(self) -> dict[str, Tensor]:
        return {key: total / self.epoch_count for key, total in self.sums.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums, "epoch_count": self.epoch_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums, self.epoch_count = state["sums"], state["epoch_count"]
