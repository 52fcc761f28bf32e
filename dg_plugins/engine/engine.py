"""`BaselineEngine`: torchreid's training loop, running objectives and hooks."""

import contextlib
import copy
import datetime
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .. import host
from ..config import Config
from ..data import DataManager, Selection, select_data
from ..data.training_set import Batch
from ..errors import UserError, check_choice
from ..modeling import ReIDNet, build_model
from ..modeling.acceleration.cpu_training import FastCpuLayers
from ..modeling.necks.base import Neck
from ..modeling.output import Output
from ..modeling.projection import set_projection
from ..modeling.storage import Checkpoint
from ..modeling.training_model import adapt_model
from ..objectives import IdentityObjective, Objective, Part, TrainingContext, build_registered_objective
from ..objectives.base import check_required_labels
from ..registry import ENGINE_REGISTRY
from ..utils import distributed
from ..utils.devices import select_precision
from .collapse import check_feature_map_sizes, ensure_distinct_embeddings
from .cuda_graphs import MIN_STEP_COUNT, ComputeGradients, GraphedStep, has_only_builtin_code
from .hooks import Hook, build_configured_hooks
from .loss_log import LossLog, make_divergence_error
from .optim import build_lr_schedule, build_optimizer, clone_optimizer
from .run_io import RunIO
from .train_step import TrainStep, run_objectives
from .training_data import adapt_data_manager

_LOSS_CHECK_STEPS = 40


@ENGINE_REGISTRY.register("baseline")
class BaselineEngine(host.Engine):
    """Trains with the identity loss, `dg.train.losses` and the necks' objectives. Create it with `build_engine`.

    A subclass overrides `build_objectives` and `build_hooks`, or `losses`.

    Args:
        cfg: The config.
        datamanager: torchreid's `ImageDataManager`, or this package's.
        model: A `ReIDNet` or one of torchreid's models, on its device.

    Attributes:
        objectives: The objectives, in the order in which their terms are summed.
        hooks: The hooks.
        parts: The modules that are trained and checkpointed beside the model, by name.
        record: The training history, which is stored in checkpoints and in `results.json`.
        completed_epochs: The number of finished epochs.
        has_unused_parameters: Whether some steps leave a parameter without a gradient.
    """

    model: Any
    optimizer: Optimizer

    def __init__(self, cfg: Config, datamanager: Any, model: nn.Module) -> None:
        self.cfg, self.device = cfg, next(model.parameters()).device
        self.data = adapt_data_manager(datamanager, cfg)
        self.prepare_data()
        super().__init__(datamanager, self.device.type == "cuda")
        self.model, self.run_io = model, RunIO(self)
        check_feature_map_sizes(model, cfg)
        self.precision = select_precision(cfg.dg.train.precision, self.device, (cfg.data.height, cfg.data.width))
        self.completed_epochs = 0
        self.record: dict[str, Any] = {"history": [], "evaluations": []}
        self.parts: dict[str, Part] = {}
        self._lr_multipliers: dict[str, float] = {}
        self.has_unused_parameters = not isinstance(model, ReIDNet)
        self._run_test_options: dict[str, Any] = {}
        self._batch: Batch = {}
        self._progress = 0.0
        self._step_gradients: ComputeGradients = self._compute_gradients

        self.context = TrainingContext(cfg, adapt_model(model), self.data.table, self.device)
        names = dict.fromkeys(["triplet"] * (cfg.loss.name == "triplet") + list(cfg.dg.train.losses))
        self._identity_objectives: list[Objective] = [IdentityObjective(self.context)]
        self._identity_objectives += [build_registered_objective(self.context, name) for name in names]
        self.objectives = self.build_objectives()
        for objective in self.objectives:
            self._attach_objective(objective)
        self.hooks = self.build_hooks()

    @classmethod
    def complete_config(cls, cfg: Config) -> Config:
        """Return `cfg` with any settings that this engine derives. `dg_plugins.train` calls this first."""
        return cfg

    @classmethod
    def select_data(cls, cfg: Config, trained_on: Collection[int]) -> Selection:
        """Return the data for `dg_plugins.train`. `trained_on` has the digests of the initial weights' images."""
        return select_data(cfg, trained_on=trained_on)

    @classmethod
    def build_model(
        cls, cfg: Config, datamanager: DataManager, stored: Checkpoint | None, pretrained: bool
    ) -> nn.Module:
        """Return the model for `dg_plugins.train`, which then loads the weights in `stored`, if there are any."""
        return build_model(cfg, datamanager.num_train_pids, datamanager.num_domains, pretrained)

    @classmethod
    def count_extra_epochs(cls, cfg: Config) -> int:
        """Return the number of epochs that this engine adds after `train.max_epoch`."""
        return 0

    @property
    def total_epochs(self) -> int:
        """`train.max_epoch` plus the extra epochs."""
        return self.cfg.train.max_epoch + self.count_extra_epochs(self.cfg)

    @property
    def is_finished(self) -> bool:
        """Whether the run has completed its last epoch."""
        return self.completed_epochs >= self.total_epochs

    def prepare_data(self) -> None:
        """Hold out images or add label columns through `self.data`, before the objectives are built."""

    def prepare_model(self, start_epoch: int) -> None:
        """Fit the model to the training data, when a run starts or resumes at `start_epoch`."""
        if isinstance(self.model, ReIDNet):
            num_domains = self.data.table.count_classes("dsetid")
            if self.model.num_domains != num_domains and start_epoch < self.total_epochs:
                self.model.reconfigure(self.cfg, num_domains)  # torchreid builds a model for one domain.
                self.model.to(memory_format=torch.channels_last)
            self.model.has_received_domains = False
        set_projection(self.model, None)  # It fits only the weights that it was computed for.

    def build_objectives(self) -> list[Objective]:
        """Return the objectives, each constructed from `self.context`."""
        necks = [neck for neck in getattr(self.model, "necks", ()) if isinstance(neck, Neck)]
        neck_objectives: list[Any] = [item for neck in necks for item in neck.build_objectives(self.context)]
        return self._identity_objectives + neck_objectives

    def build_hooks(self) -> list[Hook]:
        """Return the hooks."""
        return build_configured_hooks(self)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar terms whose sum is minimized, by name, for a batch on the model's device."""
        return run_objectives(self.objectives, self.outputs(batch["img"], batch["dsetid"]), batch, self._progress)

    def outputs(self, images: Tensor, domains: Tensor | None = None) -> Output:
        """Run the model on `images` [B, 3, H, W]. Some necks require `domains` [B]."""
        return self.context.model.compute_output(images, domains)

    def identity_losses(self, output: Output, identities: Tensor) -> dict[str, Tensor]:
        """Return the identity loss and the terms of `dg.train.losses`, for `identities` [B]."""
        labels = {name: value for name, value in self._batch.items() if len(value) == len(identities)}
        return run_objectives(self._identity_objectives, output, labels | {"pid": identities}, self._progress)

    def add_part(self, name: str, part: nn.Module, optimizer: Optimizer | None = None) -> None:
        """Train and checkpoint the module `part`. Without `optimizer`, it is optimized like the model's new layers.

        Raises:
            UserError: If `name` is taken.
        """
        if name == "model" or name in self.parts:
            raise UserError(f"The engine already has a part named '{name}'. Choose another name.")
        self.parts[name] = Part(part.to(self.device), optimizer)
        if self.optimizer is not None:
            self._register_part(name)

    def configure_optimizers(self, optimizer: Optimizer | None = None, scheduler: Any = None) -> None:
        """Use `optimizer` and its per-epoch `scheduler` for the model, or else build both from the config."""
        self._uses_config_optimizer, self.scheduler = optimizer is None, scheduler
        self.optimizer = optimizer or build_optimizer(self.model, self.cfg, self.cfg.train.staged_lr)
        for group in self.optimizer.param_groups:
            group.setdefault("initial_lr", group["lr"])
        self._following_optimizers: dict[str, Optimizer] = {}
        self.register_model("model", self.model, self.optimizer, scheduler)
        for name in self.parts:
            self._register_part(name)

    def run(
        self,
        save_dir: str = "log",
        max_epoch: int = 0,
        start_epoch: int = 0,
        print_freq: int = 10,
        fixbase_epoch: int = 0,
        open_layers: str | Sequence[str] | None = None,
        start_eval: int = 0,
        eval_freq: int = -1,
        test_only: bool = False,
        **test_options: Any,
    ) -> None:
        """Train, evaluate and save, with the arguments of torchreid's `Engine.run`.

        An engine's extra epochs follow `max_epoch`. `rerank` also applies to the final evaluation.
        """
        if not test_only:
            self.cfg.train.max_epoch, self._print_freq = max_epoch, print_freq
            self.check_open_layers(open_layers if fixbase_epoch else None)
            self._start_run(save_dir, start_epoch, bool(fixbase_epoch))
        self._run_test_options = test_options
        try:
            schedule = self.total_epochs, start_epoch, print_freq, fixbase_epoch, open_layers, start_eval, eval_freq
            super().run(save_dir, *schedule, test_only, **test_options)
        finally:
            self._run_test_options = {}
            if self.writer is not None:  # torchreid closes it only after a complete training.
                self.writer.close()

    def check_open_layers(self, open_layers: str | Sequence[str] | None) -> None:
        """Raise a `UserError` unless each of `open_layers` is a top-level layer of the model."""
        for layer in [open_layers] if isinstance(open_layers, str) else open_layers or []:
            check_choice("layer in train.open_layers", layer, dict(self.model.named_children()))

    def train(self, **options: Any) -> None:
        """Run one epoch with the options of torchreid's `Engine.train`, then record and log it."""
        start_time = time.perf_counter()
        losses = self.train_epoch(**options)
        seconds = time.perf_counter() - start_time
        self.record["history"].append({"epoch": self.epoch + 1, "seconds": seconds, "losses": losses})
        for hook in self.hooks:
            hook.after_epoch()
        self.completed_epochs = self.epoch + 1
        self.run_io.end_epoch()
        seconds = time.perf_counter() - start_time  # With the hooks and the checkpoint.
        eta = datetime.timedelta(seconds=round(seconds * (self.total_epochs - self.completed_epochs)))
        terms = "  ".join(f"{name} {value:.4f}" for name, value in losses.items())
        print(f"Epoch {self.completed_epochs}/{self.total_epochs}  {terms}  time {seconds:.1f} s  eta {eta}")
        if self.num_batches < self._print_freq:  # torchreid's loop has logged no loss in this epoch.
            for name, value in losses.items():
                self.writer.add_scalar(f"Train/{name}", value, self.completed_epochs * self.num_batches - 1)

    def train_epoch(self, repeat: int = 0, **options: Any) -> dict[str, float]:
        """Run torchreid's loop over the data once, and return the mean losses. `repeat` numbers an epoch's passes."""
        self.data.start_epoch(self.epoch, repeat)
        self._loss_log = LossLog(self.epoch + 1)
        self._step_gradients = self._build_gradient_step()
        super().train(**options)
        self._step_gradients = self._compute_gradients  # Releases a graph's memory.
        self._flush_losses()
        for module in self._models.values():  # Each rank has updated its own buffers.
            distributed.broadcast_module(module)
        losses = self._loss_log.compute_means()
        if not torch.stack(
            [value.isfinite().all().to(self.device) for value in self.model.state_dict().values()]
        ).all():
            raise make_divergence_error(
                f"The weights are not finite after epoch {self.epoch + 1}, with losses {losses}"
            )
        return losses

    def two_stepped_transfer_learning(self, *args: Any) -> None:
        """Let torchreid freeze or unfreeze the layers at the start of an epoch, then run the hooks."""
        super().two_stepped_transfer_learning(*args)
        for hook in self.hooks:
            hook.before_epoch()

    def forward_backward(self, data: Batch) -> dict[str, float] | None:
        """Take one step on a batch in torchreid's format. Every `print_freq` steps, return the mean losses."""
        if (batch := self.data.label_batch(data)) is not None:
            self._run_step(
                {k: v.to(self.device, non_blocking=True) if isinstance(v, Tensor) else v for k, v in batch.items()}
            )
        return None if (self.batch_idx + 1) % self._print_freq else self._flush_losses()

    def get_lr_factor(self) -> float | None:
        """Return the current multiple of the initial learning rates, or None if the user's scheduler sets them."""
        return self._lr_schedule(self.epoch + self.batch_idx / self.num_batches) if self._lr_schedule else None

    def update_lr(self, names: Any = None) -> None:
        """Step the user's scheduler, which covers the first `max_epoch` epochs."""
        if self.epoch < self.cfg.train.max_epoch:
            super().update_lr(names)

    def apply_weight_overrides(self, excluded_hook: Hook | None = None) -> nn.Module:
        """Return a copy of the model with the hooks' weight overrides, or the model itself if there are none."""
        hooks = [hook for hook in self.hooks if hook is not excluded_hook]
        if not (overrides := {key: value for hook in hooks for key, value in hook.get_weight_overrides().items()}):
            return self.model
        model = copy.deepcopy(self.model)
        model.load_state_dict(self.model.state_dict() | overrides)
        distributed.broadcast_module(model)
        return model

    def get_evaluation_model(self) -> nn.Module:
        """Return the model to evaluate and save. It never depends on a target's score."""
        model = self.apply_weight_overrides()
        return ensure_distinct_embeddings(model, self.cfg, self.data.table.paths) if self.is_finished else model

    def test(self, **options: Any) -> float:
        """Evaluate the targets, with the arguments of torchreid's `Engine.test`, and return the rank-1 accuracy."""
        rank1 = self.run_io.evaluate_model(**(self._run_test_options if self.is_finished else {}) | options)
        if self.writer is not None:
            self.writer.flush()
        return rank1

    def save_model(self, epoch: int, rank1: float, save_dir: str, is_best: bool = False) -> None:
        """Write the checkpoint that torchreid schedules after an evaluation."""
        self.run_io.save_model(rank1, save_dir)

    def finish_restoring(self, checkpoint: Checkpoint, origin: str) -> None:
        """Validate or complete the state that was restored from `checkpoint`, which was read from `origin`."""

    def format_summary(self) -> list[str]:
        """Return log lines that describe what is trained."""
        names = ", ".join(objective.name or type(objective).__name__ for objective in self.objectives)
        return [f"Objectives: {names}. Domains: {self.data.table.count_classes('dsetid')}."]

    def _attach_objective(self, objective: Objective) -> None:
        check_required_labels(objective, self.data.table)
        if objective.requires_features:
            self.context.model.require_features(objective.name or type(objective).__name__)
        self.has_unused_parameters |= objective.has_unused_parameters
        for name, part in objective.to(self.device).get_parts().items():
            self.add_part(name, *part)
            self._lr_multipliers[name] = objective.lr_multiplier

    def _register_part(self, name: str) -> None:
        module, optimizer = self.parts[name]
        if optimizer is None and any(True for _ in module.parameters()):
            if self._uses_config_optimizer:
                optimizer = build_optimizer(module, self.cfg, staged=False)
            else:
                optimizer = clone_optimizer(self.optimizer, module)
            self._following_optimizers[name] = optimizer
        self.parts[name] = Part(module, optimizer)
        self.register_model(name, module, optimizer)

    def _start_run(self, save_dir: str, start_epoch: int, freezes_base: bool) -> None:
        if self.optimizer is None:
            self.configure_optimizers()
        self.prepare_model(start_epoch)
        self.run_io.start_run(save_dir, start_epoch)
        self.completed_epochs = start_epoch
        self._lr_schedule: Callable[[float], float] | None = None
        if self._uses_config_optimizer:
            self._lr_schedule = build_lr_schedule(self.cfg)
        step = TrainStep(self._models.values(), self.losses)
        self._train_step = step.wrap_for_ranks(self.has_unused_parameters or freezes_base)

    def _build_gradient_step(self) -> ComputeGradients:
        """Return `_compute_gradients`, as a CUDA graph where that is known to give the same result."""
        is_supported = self.device.type == "cuda" and distributed.get_world_size() == 1
        if not (is_supported and self.cfg.dg.train.cuda_graphs and len(self.train_loader) >= MIN_STEP_COUNT):
            return self._compute_gradients
        components = [self, *self.objectives, *self.hooks, *self._models.values(), *filter(None, self._optims.values())]
        if has_only_builtin_code(components):
            return GraphedStep(self._compute_gradients, self.device)
        return self._compute_gradients

    def _run_step(self, batch: Batch) -> None:
        progress = min(1, (self.epoch + self.batch_idx / self.num_batches) / max(1, self.cfg.train.max_epoch))
        if (factor := self.get_lr_factor()) is not None:
            for group in self.optimizer.param_groups:
                group["lr"] = group["initial_lr"] * factor
        for name, optimizer in self._following_optimizers.items():
            optimizer.param_groups[0]["lr"] = self.optimizer.param_groups[-1]["lr"] * self._lr_multipliers.get(name, 1)
        losses = self._step_gradients(batch, progress)
        for optimizer in filter(None, self._optims.values()):
            optimizer.step()
        for hook in self.hooks:
            hook.after_step()
        self._loss_log.add_step(losses)

    def _compute_gradients(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        self._batch, self._progress = batch, progress
        for optimizer in filter(None, self._optims.values()):
            optimizer.zero_grad()
        is_bfloat16 = self.precision == torch.bfloat16
        substitutes_layers = self.device.type == "cpu" and not (is_bfloat16 or self.cfg.dg.train.compile)
        layers = FastCpuLayers() if substitutes_layers else contextlib.nullcontext()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=is_bfloat16), layers:
            losses = self._train_step(batch)
        if isinstance(self.model, ReIDNet) and not self.model.has_received_domains and self.model.requires_domains:
            raise self.model.make_missing_domains_error()
        torch.stack(list(losses.values())).sum().backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _flush_losses(self) -> dict[str, float]:
        losses = self._loss_log.flush_steps()
        for objective in self.objectives:
            objective.check_losses(self._loss_log.compute_means(_LOSS_CHECK_STEPS))
        return losses
