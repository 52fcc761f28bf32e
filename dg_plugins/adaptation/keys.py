"""The config keys of adaptation. `train.max_epoch` is the number of rounds."""

from ..config.keys import Key, Requirement, define_keys
from ..engine.selection import has_engine
from .engine import AdaptationEngine

define_keys(
    "dg.adapt",
    Requirement("dg.engine adapt", lambda cfg: has_engine(cfg, AdaptationEngine), applies_to_default=True),
    eps=Key(
        0.5, "DBSCAN's radius, as a Jaccard distance. It is lowered if clusters merge.", minimum=0.01, maximum=0.99
    ),
    min_samples=Key(4, "Number of images within that radius that starts a cluster.", minimum=2),
    temperature=Key(0.07, "Temperature of the softmax over the proxies.", minimum=0.02),
    momentum=Key(0.2, "Weight of a proxy's previous value in its update.", minimum=0, maximum=1),
)
