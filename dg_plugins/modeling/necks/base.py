"""The neck interfaces. A module from feature maps to feature maps is also a neck, without subclassing these."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn


class Neck(nn.Module):
    """A neck that receives domain labels, and can supply objectives and an export form.

    Attributes:
        requires_domains: Whether training fails without domain labels, which torchreid's own engines do not pass.
        centers_feature_maps: Whether the neck subtracts each map's spatial mean, which erases a 1x1 map.
        default_engine: The engine that `dg.engine auto` selects. It is read from the registered class.
    """

    requires_domains = True
    centers_feature_maps = False
    default_engine: str | None = None

    def forward(self, feature_maps: Tensor, domains: Tensor | None = None) -> Tensor:
        """Transform `feature_maps` [B, C, H, W]. `domains` [B] is None in evaluation mode."""
        raise NotImplementedError

    def build_objectives(self, context: Any) -> Sequence[nn.Module]:
        """Return the `Objective` instances that train this neck, given the `TrainingContext`."""
        return []

    def build_export_form(self) -> nn.Module | None:
        """Return an equivalent neck for the ONNX export, or None to export this one.

        The form stays in float32 under int8. Its `translation_table`, if any, is passed to `torch.onnx.export`.
        """
        return None

    def count_stored_domains(self, state_dict: Mapping[str, Tensor], prefix: str) -> int | None:
        """Return the `num_domains` that `state_dict` was saved with, if this neck's tensor shapes depend on it."""
        return None


class MultiViewNeck(Neck):
    """A neck that sends several versions of its input through the later layers. A model has at most one.

    Attributes:
        separate_batch_norm: Whether the later BatchNorm layers track only the extra view's statistics, instead of
            normalizing both views as one batch.
    """

    separate_batch_norm = False

    def compute_extra_view(self, feature_maps: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
        """Return the feature maps and domain labels of `Output.extra_view`. The main view is `feature_maps` itself."""
        raise NotImplementedError

    def compute_test_views(self, feature_maps: Tensor) -> list[Tensor]:
        """Return the feature maps whose embeddings are averaged in evaluation mode."""
        raise NotImplementedError
