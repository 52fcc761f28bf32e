"""torchreid's config keys and defaults, which its packages do not ship."""

from typing import Any

from .keys import KEYS, Affects, Key, Requirement, define_keys

IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

_TRAINING_DATA = Affects.TRAINING | Affects.DATA
_ARCHITECTURE = Affects.TRAINING | Affects.ARCHITECTURE


def _require_value(name: str, *values: Any) -> list[Requirement]:
    section, leaf = name.split(".")
    return [Requirement(f"{name} {' or '.join(map(str, values))}", lambda cfg: cfg[section][leaf] in values)]


_SGD = _require_value("train.optim", "sgd")
_ADAM = _require_value("train.optim", "adam", "adamw", "amsgrad", "radam")
_STAGED_LR = _require_value("train.staged_lr", True)
_STEP_SCHEDULE = _require_value("train.lr_scheduler", "single_step", "multi_step")

define_keys("", use_gpu=Key(True, affects=Affects.NOTHING))
define_keys(
    "model",
    name=Key("resnet50", affects=_ARCHITECTURE),
    pretrained=Key(True),
    load_weights=Key("", affects=_TRAINING_DATA),
    resume=Key("", affects=Affects.DATA),
)
define_keys(
    "data",
    type=Key("image"),
    root=Key("reid-data", affects=Affects.DATA),
    sources=Key(["market1501"], affects=_TRAINING_DATA),
    targets=Key(["market1501"], affects=Affects.DATA),
    workers=Key(4, affects=Affects.NOTHING, minimum=0),
    split_id=Key(0, affects=_TRAINING_DATA, minimum=0),
    height=Key(256, minimum=16, maximum=2048),
    width=Key(128, minimum=16, maximum=2048),
    combineall=Key(False, affects=_TRAINING_DATA),
    transforms=Key(["random_flip"]),
    k_tfm=Key(1),
    norm_mean=Key(IMAGENET_MEAN, affects=_ARCHITECTURE),
    norm_std=Key(IMAGENET_STD, affects=_ARCHITECTURE, minimum=1e-5),
    save_dir=Key("log", affects=Affects.NOTHING),
    load_train_targets=Key(False),
)
define_keys("market1501", use_500k_distractors=Key(False))
define_keys(
    "cuhk03", labeled_images=Key(False, affects=_TRAINING_DATA), classic_split=Key(False), use_metric_cuhk03=Key(False)
)
define_keys(
    "sampler",
    train_sampler=Key("RandomSampler"),
    train_sampler_t=Key("RandomSampler"),
    num_instances=Key(4, minimum=1),
    num_cams=Key(1, requirements=_require_value("sampler.train_sampler", "RandomDomainSampler")),
    num_datasets=Key(1, requirements=_require_value("sampler.train_sampler", "RandomDatasetSampler")),
)
define_keys("video", seq_len=Key(15), sample_method=Key("evenly"), pooling_method=Key("avg"))
define_keys(
    "train",
    optim=Key("adam"),
    lr=Key(0.0003, minimum=0),
    weight_decay=Key(5e-4, minimum=0),
    max_epoch=Key(60, affects=Affects.LENGTH, minimum=0),
    start_epoch=Key(0, minimum=0),
    batch_size=Key(32, minimum=2),
    fixbase_epoch=Key(0, minimum=0),
    open_layers=Key(
        ["classifier"],
        requirements=[Requirement("train.fixbase_epoch above 0", lambda cfg: cfg.train.fixbase_epoch > 0)],
    ),
    staged_lr=Key(False),
    new_layers=Key(["classifier"], requirements=_STAGED_LR),
    base_lr_mult=Key(0.1, minimum=0, requirements=_STAGED_LR),
    lr_scheduler=Key("single_step"),
    stepsize=Key([20], minimum=1, requirements=_STEP_SCHEDULE),
    gamma=Key(0.1, minimum=0, requirements=_STEP_SCHEDULE),
    print_freq=Key(20, affects=Affects.NOTHING, minimum=1),
    seed=Key(1, minimum=0, maximum=2**32 - 1),
)
define_keys(
    "sgd",
    momentum=Key(0.9, minimum=0, maximum=1, requirements=_require_value("train.optim", "sgd", "rmsprop")),
    dampening=Key(0.0, minimum=0, maximum=1, requirements=_SGD),
    nesterov=Key(False, requirements=_SGD),
)
define_keys("rmsprop", alpha=Key(0.99, minimum=0, maximum=1, requirements=_require_value("train.optim", "rmsprop")))
define_keys(
    "adam",
    beta1=Key(0.9, minimum=0, maximum=0.99999, requirements=_ADAM),
    beta2=Key(0.999, minimum=0, maximum=0.99999, requirements=_ADAM),
)
define_keys("loss", name=Key("softmax", choices=["softmax", "triplet"]))
define_keys("loss.softmax", label_smooth=Key(True))
define_keys(
    "loss.triplet",
    margin=Key(0.3, minimum=0, component="triplet"),
    weight_t=Key(1.0, minimum=0, component="triplet"),
    weight_x=Key(0.0, minimum=0, requirements=_require_value("loss.name", "triplet")),
)
define_keys(
    "test",
    batch_size=Key(100, affects=Affects.NOTHING, minimum=1),
    dist_metric=Key("euclidean", affects=Affects.EVALUATION, choices=["euclidean", "cosine"]),
    normalize_feature=Key(False, affects=Affects.EVALUATION),
    ranks=Key([1, 5, 10, 20], affects=Affects.EVALUATION, minimum=1, maximum=10_000),
    evaluate=Key(False, affects=Affects.EVALUATION),
    eval_freq=Key(-1, affects=Affects.NOTHING),
    start_eval=Key(
        0,
        affects=Affects.NOTHING,
        requirements=[Requirement("test.eval_freq above 0", lambda cfg: cfg.test.eval_freq > 0)],
    ),
    rerank=Key(False, affects=Affects.EVALUATION),
    visrank=Key(False, affects=Affects.EVALUATION),
    visrank_topk=Key(10, affects=Affects.EVALUATION),
)

HOST_KEY_NAMES = frozenset(name for name in KEYS if not name.startswith("dg."))

# The reason why each of these keys must keep its default.
UNSUPPORTED_KEYS = {
    **dict.fromkeys(
        ["data.type", "video.seq_len", "video.sample_method", "video.pooling_method"],
        "only images are supported, not video",
    ),
    **dict.fromkeys(["data.load_train_targets", "sampler.train_sampler_t"], "target images are never trained on"),
    **dict.fromkeys(["cuhk03.classic_split", "cuhk03.use_metric_cuhk03"], "CUHK03 uses its new protocol only"),
    **dict.fromkeys(["test.visrank", "test.visrank_topk"], "`dg-reid report` draws ranked lists"),
    "data.k_tfm": "dg.train.strong_transforms adds a second view of each image",
    "market1501.use_500k_distractors": "list additional gallery images in a CSV target",
}
