"""The method-independent keys under `dg`, and the default config. Methods and plugins declare their own keys."""

import copy

from yacs.config import CfgNode

from . import host_keys  # noqa: F401
from .keys import KEYS, Affects, Key, Migration, Requirement, define_keys

_TRAINING_DATA = Affects.TRAINING | Affects.DATA
_ARCHITECTURE = Affects.TRAINING | Affects.ARCHITECTURE
_VALIDATION = [Requirement("dg.data.validation", lambda cfg: bool(cfg.dg.data.validation))]
_FORMAT_1_MODEL_PREFIXES = ("baseline_", "dccdn_", "dualbranch_", "striped_")

define_keys(
    "dg",
    engine=Key("auto", "A registered engine. `auto` selects the neck's engine if it has one, else `baseline`."),
    device=Key("auto", "`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.", Affects.NOTHING),
    sweep_seeds=Key(1, "Number of seeds that `dg-reid sweep` runs, from `train.seed` up.", Affects.NOTHING, minimum=1),
)
define_keys(
    "dg.data",
    validation=Key([], "Data sets, neither sources nor targets, whose scores select the saved epoch.", _TRAINING_DATA),
    name_patterns=Key([], "Patterns that extract labels from paths, such as `{identity}_cam{camera}`.", _TRAINING_DATA),
    test_share=Key(
        0.3,
        "Fraction of identities used for testing when an unsplit data set is both source and target.",
        _TRAINING_DATA,
        minimum=0.01,
        maximum=0.99,
    ),
    split_seed=Key(0, "Seed of that split.", _TRAINING_DATA),
    held_out_cameras=Key([], "Cameras that are excluded from training and supply the queries.", _TRAINING_DATA),
    cameras_as_domains=Key(False, "Make each camera a domain, instead of each source."),
    skip_missing=Key(False, "Use the listed data sets that are present, and name the others in `notes`.", Affects.DATA),
    time_format=Key("", "A `strptime` format for time labels that are otherwise ambiguous.", _TRAINING_DATA),
)
define_keys(
    "dg.model",
    last_stride=Key(2, "1 doubles the last stage's resolution.", _ARCHITECTURE, minimum=1, maximum=2),
    instance_norm=Key(0, "Number of early stages that are followed by instance norm.", _ARCHITECTURE, minimum=0),
    pooling=Key("average", "`gem` is the generalized mean with power 3.", _ARCHITECTURE, choices=["average", "gem"]),
    bn_neck=Key(True, "BatchNorm between pooling and the classifier.", _ARCHITECTURE),
    neck=Key("", "A registered neck, unless the model name has one.", _ARCHITECTURE),
    neck_stage=Key(2, "The stage that this neck follows.", _ARCHITECTURE, minimum=1),
    extra_necks=Key([], "Further necks, each as `name:stage`.", _ARCHITECTURE),
    backbone_version=Key(
        2,
        "1 is for weights from release 0.1, and is selected when they load: ImageNet normalization for every "
        "backbone, no padding for `last_stride` 1, and 8 instance norms in `mobilenetv2_dualnorm`.",
        _ARCHITECTURE,
        minimum=1,
        maximum=2,
        migration=Migration(1, lambda settings: settings.get("model.name", "").startswith(_FORMAT_1_MODEL_PREFIXES)),
    ),
)
define_keys(
    "dg.train",
    precision=Key("auto", "Whitening and evaluation always use float32.", choices=["auto", "float32", "bfloat16"]),
    compile=Key(False, "Apply `torch.compile` to the backbone's stages.", Affects.NOTHING),
    cuda_graphs=Key(False, "On one GPU, replay each step as a CUDA graph, unless it runs a plugin.", Affects.NOTHING),
    steps_per_epoch=Key(0, "Maximum number of steps in an epoch. 0: no limit.", minimum=0),
    frozen_stages=Key(0, "Number of early backbone stages that are not trained.", minimum=0),
    losses=Key([], "Registered losses and objectives, added to the identity loss."),
    hooks=Key([], "Registered hooks."),
    strong_transforms=Key([], "If set, each image has a second view with these added to `data.transforms`."),
    average_decay=Key(
        0.0, "If above 0, the decay of a moving average of the weights, which is saved.", minimum=0, maximum=0.99999
    ),
    validation_metric=Key(
        "mAP", "The mean validation score that selects the epoch.", choices=["mAP", "rank1"], requirements=_VALIDATION
    ),
    validation_freq=Key(
        1, "Number of epochs between validations. The last epoch is validated too.", minimum=1, requirements=_VALIDATION
    ),
    keep_checkpoints=Key(2, "Number of most recent checkpoints to keep.", Affects.NOTHING, minimum=1),
)
define_keys(
    "dg.test",
    flip=Key(False, "Add the embedding of the mirrored image.", Affects.EVALUATION | Affects.ARCHITECTURE),
    all_splits=Key(
        True, "False, or a nonzero `data.split_id`, evaluates that split only.", Affects.EVALUATION | Affects.DATA
    ),
    camera_centring=Key(False, "Also report scores with each camera's mean embedding subtracted.", Affects.EVALUATION),
)


def get_default_config() -> CfgNode:
    """Return a config with the default of every declared key."""
    cfg = CfgNode()
    for name, key in KEYS.items():
        *sections, leaf = name.split(".")
        node = cfg
        for section in sections:
            node = node[section] if section in node else node.setdefault(section, CfgNode())
        node[leaf] = copy.deepcopy(key.default)
    return cfg


def add_dg_config(cfg: CfgNode) -> None:
    """Add the `dg` node, with the keys of every component registered so far, to the torchreid config `cfg`."""
    cfg.dg = get_default_config().dg
