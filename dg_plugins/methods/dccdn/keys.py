"""DCCDN's config keys."""

from collections.abc import Callable, Mapping
from typing import Any

from ...config import Config
from ...config.keys import Affects, Key, Migration, Requirement, define_keys
from ...engine.selection import has_engine
from ...modeling import Backbone
from ...modeling.backbones.transformer import is_transformer
from ...modeling.spec import get_neck_names
from .engine import DCCDNEngine

_FEATURE_MAP_EPS, _TOKEN_EPS = 1e-3, 10.0


def _has_neck(cfg: Config) -> bool:
    return "dccd" in get_neck_names(cfg)


def _supports_adversary(cfg: Config) -> bool:
    return _has_neck(cfg) or has_engine(cfg, DCCDNEngine)


def _resolve_eps(cfg: Config, get_backbone: Callable[[], Backbone]) -> float:
    """A transformer has far fewer tokens than channels, so whitening them fully removes most identity information."""
    return _TOKEN_EPS if _has_neck(cfg) and is_transformer(get_backbone()) else _FEATURE_MAP_EPS


def _had_discriminator(settings: Mapping[str, Any]) -> bool:
    """Return whether a format 1 run with `settings` can have trained a discriminator."""
    name_tokens = {*settings.get("model.name", "").split("_"), settings.get("dg.model.neck")}
    has_neck = not name_tokens.isdisjoint({"dccdn", "dccd"})
    uses_domains = has_neck or settings.get("dg.engine") not in ("auto", "baseline", "adin")
    return uses_domains and settings.get("dg.adversary.loss", "none") != "none"


_NECK = [Requirement("a dccdn_* model", _has_neck, applies_to_default=True)]
_METHOD = Requirement("a dccdn_* model or dg.engine dccdn", _supports_adversary, applies_to_default=True)
_ENABLED = [Requirement("a dg.adversary.loss other than none", lambda cfg: cfg.dg.adversary.loss != "none")]

define_keys(
    "dg.dccd",
    beta=Key(
        0.3, "Momentum of the memory bank: beta in equations 10 and 11.", minimum=0, maximum=1, requirements=_NECK
    ),
    gamma=Key(
        0.25, "Weight of the restyled and adversarial terms: gamma in equation 13.", minimum=0, requirements=[_METHOD]
    ),
    eps=Key(
        0.0,
        "Added to a covariance's diagonal, relative to its mean variance. 0 selects 0.001, or 10 on a transformer.",
        Affects.TRAINING | Affects.ARCHITECTURE,
        minimum=1e-5,
        requirements=_NECK,
        component="dccd",
        resolve_default=_resolve_eps,
    ),
    separate_bn=Key(False, "Later BatchNorm layers track only the restyled view's statistics.", requirements=_NECK),
)
define_keys(
    "dg.adversary",
    _METHOD,
    loss=Key("reverse_gradient", "L_ADV in equation 13: a registered loss, or `none`."),
    weight=Key(0.3, "Multiplies gamma for L_ADV. The paper has 1.", minimum=0, requirements=_ENABLED),
    ramp=Key(True, "Raise that weight linearly from 0 over the run. The paper has no ramp.", requirements=_ENABLED),
    lr_mult=Key(1.0, "The discriminator's learning rate, relative to `train.lr`.", minimum=0, requirements=_ENABLED),
    hidden_width=Key(
        0,
        "Width of a hidden layer in the discriminator. 0: none, as in the paper.",
        minimum=0,
        requirements=_ENABLED,
        migration=Migration(512, _had_discriminator),
    ),
    normalize=Key(False, "L2-normalize the discriminator's input.", requirements=_ENABLED),
)
define_keys(
    "dg.test",
    do_test=Key(
        "one_pass",
        "Equation 14. `exact` runs the later layers once per domain, and `one_pass` once with the mean style.",
        Affects.EVALUATION | Affects.ARCHITECTURE,
        choices=["one_pass", "exact", "none"],
        requirements=[Requirement("a dccdn_* model", _has_neck)],
        component="dccd",
    ),
)
