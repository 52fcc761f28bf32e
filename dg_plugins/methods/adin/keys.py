"""ADIN's config keys."""

from ...config.keys import Affects, Key, Requirement, define_keys
from ...engine.selection import has_engine
from .engine import ADINEngine

_ROUNDS = Affects.EXTRA_EPOCHS

define_keys(
    "dg.adin",
    Requirement("dg.engine adin", lambda cfg: has_engine(cfg, ADINEngine), applies_to_default=True),
    rounds=Key(
        10, "Iterations of Algorithm 1's outer loop, after `train.max_epoch`.", _ROUNDS | Affects.LENGTH, minimum=0
    ),
    nuisance=Key(
        ["camera"], "Y_N: `camera`, `time`, `domain` or a CSV column. Several labels are combined.", names_columns=True
    ),
    time_bins=Key(
        3,
        "Number of equally full bins for numeric, date and clock times.",
        minimum=2,
        requirements=[Requirement("time in dg.adin.nuisance", lambda cfg: "time" in cfg.dg.adin.nuisance)],
    ),
    loss=Key("cane", "L_adv: a registered loss.", _ROUNDS),
    weight=Key(1.0, "Weight of L_adv.", _ROUNDS, minimum=0),
    identity_weight=Key(1.0, "Weight of L_I during suppression. Algorithm 1 has 0.", _ROUNDS, minimum=0),
    nuisance_lr=Key(0.01, "Learning rate of f_N during suppression. Algorithm 1 has 0.", _ROUNDS, minimum=0),
    lr_mult=Key(
        0.1,
        "The rounds' learning rate, relative to the initial one. With `one_cycle`, each pass is a cycle.",
        _ROUNDS,
        minimum=0,
    ),
    identity_margin=Key(0.01, "threshold_I-target minus threshold_I-trigger.", _ROUNDS, minimum=0, maximum=1),
    nuisance_margin=Key(
        0.10, "The pre-trained nuisance accuracy minus the initial threshold_N.", _ROUNDS, minimum=0, maximum=1
    ),
    max_recovery_epochs=Key(3, "Bound on Algorithm 1's while loop.", _ROUNDS, minimum=1),
    head_epochs=Key(30, "Passes over the cached embeddings when the heads are refitted.", minimum=1),
)
