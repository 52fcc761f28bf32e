"""`ModelSpec`, the one description of an architecture, and its two serializations.

The name is `<head>_<backbone>[_<neck>][_layer<stage>]`, or starts with an alias for a head and a neck. torchreid builds
a model from its name alone, so the remaining settings are stored in the state dict.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

from ..config import Config, apply_settings, flatten_config, get_default_config
from ..config.keys import KEYS, Affects
from ..errors import UserError
from ..registry import BACKBONE_REGISTRY, HEAD_REGISTRY, NECK_REGISTRY
from .backbones.torchreid_models import OSNET_NAMES

MODEL_ALIASES: dict[str, tuple[str, str]] = {}  # The head and the neck that a name prefix stands for.
_DEFAULT_STAGE = KEYS["dg.model.neck_stage"].default


class NeckSpec(NamedTuple):
    """A registered neck, and the 1-based index of the stage that it follows."""

    name: str
    stage: int


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """An architecture.

    Attributes:
        head: The name in `HEAD_REGISTRY`.
        backbone: The name in `BACKBONE_REGISTRY`, timm or torchreid.
        neck: The neck that the model name includes.
        extra_necks: The necks from `dg.model.extra_necks`.
        settings: The values of the config keys that affect this architecture. Empty if parsed from a name.
    """

    head: str
    backbone: str
    neck: NeckSpec | None = None
    extra_necks: tuple[NeckSpec, ...] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_name(cls, name: str) -> Self | None:
        """Parse a model name, or return None if it is not in this format. The backbone need not exist."""
        prefixes = sorted([*MODEL_ALIASES, *HEAD_REGISTRY], key=len, reverse=True)
        prefix = next((prefix for prefix in prefixes if name.startswith(f"{prefix}_")), None)
        if prefix is None or not (backbone := name.removeprefix(f"{prefix}_")):
            return None
        (head, neck), stage = MODEL_ALIASES.get(prefix, (prefix, "")), _DEFAULT_STAGE
        if backbone not in BACKBONE_REGISTRY and (match := re.fullmatch(r"(.+)_layer(\d+)", backbone)):
            backbone, stage = match[1], int(match[2])
        if backbone not in BACKBONE_REGISTRY and not neck:
            neck = max((other for other in NECK_REGISTRY if backbone.endswith(f"_{other}")), key=len, default="")
            backbone = backbone.removesuffix(f"_{neck}") if neck else backbone
        return cls(head, backbone, NeckSpec(neck, stage) if neck else None)

    @classmethod
    def from_config(cls, cfg: Config) -> Self | None:
        """Return the architecture that `model.name` and `dg.model` describe, or None for torchreid's own models.

        Raises:
            UserError: If the two name different necks, or an entry of `dg.model.extra_necks` is malformed.
        """
        if (spec := cls.from_name(cfg.model.name)) is None:
            return None
        options = cfg.dg.model
        neck = spec.neck or (NeckSpec(options.neck, _DEFAULT_STAGE) if options.neck else None)
        if neck and options.neck not in ("", neck.name):
            raise UserError(
                f"{cfg.model.name} has the {neck.name} neck. For '{options.neck}', use {spec.head}_{spec.backbone}, "
                "or add it to dg.model.extra_necks."
            )
        if neck and options.neck_stage != _DEFAULT_STAGE:
            neck = neck._replace(stage=options.neck_stage)
        spec = dataclasses.replace(spec, neck=neck, extra_necks=tuple(map(_parse_neck, options.extra_necks)))
        components = {"", *spec.components}
        settings = {
            name: value
            for name, value in flatten_config(cfg).items()
            if name in KEYS and Affects.ARCHITECTURE in KEYS[name].affects and KEYS[name].component in components
        }
        return dataclasses.replace(spec, settings=settings)

    @property
    def necks(self) -> tuple[NeckSpec, ...]:
        """All necks, starting with `neck`."""
        return (self.neck, *self.extra_necks) if self.neck else self.extra_necks

    @property
    def components(self) -> set[str]:
        """The names of the head, the backbone and the necks."""
        return {self.head, self.backbone, *(neck.name for neck in self.necks)}

    @property
    def name(self) -> str:
        """The name under which torchreid builds the model."""
        if self.neck is None:
            return f"{self.head}_{self.backbone}"
        alias = next((alias for alias, pair in MODEL_ALIASES.items() if pair == (self.head, self.neck.name)), None)
        name = f"{alias}_{self.backbone}" if alias else f"{self.head}_{self.backbone}_{self.neck.name}"
        return name if self.neck.stage == _DEFAULT_STAGE else f"{name}_layer{self.neck.stage}"

    def to_config(self) -> Config:
        """Return the default config with `settings` applied."""
        return apply_settings(get_default_config(), self.settings)


def get_host_name(cfg: Config) -> str:
    """Return the name under which torchreid builds the model of `cfg`."""
    spec = ModelSpec.from_config(cfg)
    return spec.name if spec else cfg.model.name


def get_neck_names(cfg: Config) -> list[str]:
    """Return the names of the necks in the model of `cfg`."""
    spec = ModelSpec.from_config(cfg)
    return [neck.name for neck in spec.necks] if spec else []


def iter_registered_names() -> Iterator[str]:
    """Yield the model name for each combination of registered components, with a neck after stages 1 to 3."""
    necks = [None, *(NeckSpec(name, stage) for name in NECK_REGISTRY for stage in (1, 2, 3))]
    for backbone in dict.fromkeys([*BACKBONE_REGISTRY, *OSNET_NAMES]):
        yield from (ModelSpec(head, backbone, neck).name for head in HEAD_REGISTRY for neck in necks)


def _parse_neck(entry: str) -> NeckSpec:
    if not (match := re.fullmatch(r"\s*(\S+?)\s*:\s*([1-9]\d*)\s*", entry)):
        raise UserError(f"dg.model.extra_necks has the entry '{entry}'. Write name:stage, such as my_neck:1.")
    return NeckSpec(match[1], int(match[2]))
