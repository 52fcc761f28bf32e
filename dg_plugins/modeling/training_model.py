"""The interface through which an engine trains a `ReIDNet` or one of torchreid's own models."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError
from .classifiers import Classifiers
from .model import ReIDNet
from .output import Output


class TrainingModel:
    """Adapts a `ReIDNet`.

    Attributes:
        module: The model.
    """

    def __init__(self, module: Any) -> None:
        self.module = module

    def compute_output(self, images: Tensor, domains: Tensor | None) -> Output:
        """Run a training forward pass on `images` [B, 3, H, W] with `domains` [B]."""
        return self.module.forward_train(images, domains)

    def require_features(self, consumer: str) -> None:
        """Make `Output.features` available.

        Raises:
            UserError: If the model does not expose its embeddings. The message names `consumer`.
        """

    def get_classifiers(self) -> Classifiers:
        """Return the identity classifiers, which share their parameters with the model."""
        return self.module.classifier

    def get_widths(self) -> list[int]:
        """Return the dimension of each of `Output.features`."""
        return [linear.in_features for linear in self.get_classifiers()]  # type: ignore[misc]

    def build_feature_extractor(self, module: nn.Module) -> nn.Module:
        """Wrap `module`, the model or a copy of it, to return its concatenated `Output.features` in evaluation mode."""
        return _FeatureExtractor(module)

    def compute_embeddings(self, images: Tensor) -> Tensor:
        """Return the test-time embeddings [B, D] of `images`, unflipped. The model must be in evaluation mode."""
        return self.module.embed_images(images)

    def reduce_branch_losses(self, losses: Iterable[Tensor]) -> Tensor:
        """Combine one loss per embedding."""
        return torch.stack(list(losses)).sum()


class _HostTrainingModel(TrainingModel):
    """Adapts a model that returns logits in training mode, or `(logits, embeddings)` if its `loss` is `triplet`."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._returns_features = getattr(module, "loss", None) == "triplet"
        self._captures_features = False
        self._captured_features: list[Tensor] = []

    def compute_output(self, images: Tensor, domains: Tensor | None) -> Output:
        with contextlib.ExitStack() as stack:
            if self._captures_features:
                stack.enter_context(self.module.classifier.register_forward_pre_hook(self._capture_features))
            result = self.module(images)
        logits, features = map(_convert_to_list, result if self._returns_features else (result, []))
        features, self._captured_features = features or self._captured_features, []
        return Output(features, features, logits, domains)

    def require_features(self, consumer: str) -> None:
        if not self._returns_features:
            self._check_linear_classifier(consumer)
            self._captures_features = True

    def get_classifiers(self) -> Classifiers:
        self._check_linear_classifier("This method")
        return Classifiers([self.module.classifier])

    def build_feature_extractor(self, module: nn.Module) -> nn.Module:
        return module

    def compute_embeddings(self, images: Tensor) -> Tensor:
        return self.module(images)

    def reduce_branch_losses(self, losses: Iterable[Tensor]) -> Tensor:
        """Average, as torchreid's engines do."""
        return torch.stack(list(losses)).mean()

    def _capture_features(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._captured_features = [inputs[0].float()]

    def _check_linear_classifier(self, consumer: str) -> None:
        if not isinstance(getattr(self.module, "classifier", None), nn.Linear):
            raise UserError(
                f"{consumer} needs the model's embeddings, and {type(self.module).__name__} has no nn.Linear named "
                "`classifier` to read them from. Use a baseline_* model."
            )


def adapt_model(module: nn.Module) -> TrainingModel:
    """Return the training interface of `module`."""
    return TrainingModel(module) if isinstance(module, ReIDNet) else _HostTrainingModel(module)


class _FeatureExtractor(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.model.forward_features(images), 1)


def _convert_to_list(tensors: Any) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)
