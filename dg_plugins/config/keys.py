"""Config key declarations: each key's default, valid values, and what it affects."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from yacs.config import CfgNode


class Affects(enum.Flag):
    """What a key's value determines. Resuming, sweeps and stored models derive their key sets from this."""

    NOTHING = 0
    TRAINING = enum.auto()  # The trained weights. It cannot change when a run is resumed.
    ARCHITECTURE = enum.auto()  # The function from image to embedding. It is stored in the state dict.
    EVALUATION = enum.auto()  # The scores of given weights.
    DATA = enum.auto()  # Which files are read. Fingerprints of their content detect the consequences.
    LENGTH = enum.auto()  # The number of epochs. A finished run resumes if it is raised.
    EXTRA_EPOCHS = enum.auto()  # Only the epochs that an engine adds after `train.max_epoch`.


class Requirement(NamedTuple):
    """A condition without which a key has no effect.

    Attributes:
        description: The setting that satisfies it, for error messages.
        is_satisfied: Evaluates it on a config.
        applies_to_default: Whether to reject even the key's default value, if the user sets it explicitly.
    """

    description: str
    is_satisfied: Callable[[CfgNode], bool]
    applies_to_default: bool = False


class Migration(NamedTuple):
    """The value that a key had before it was added to the config.

    Attributes:
        legacy_value: The value that reproduces the behavior of the releases without the key.
        is_applicable: Takes the stored settings, and returns whether the key affects that run or model.
    """

    legacy_value: Any
    is_applicable: Callable[[Mapping[str, Any]], bool]


@dataclass(frozen=True)
class Key:
    """The declaration of one config key. For a list, the bounds and choices apply to each item.

    Attributes:
        default: The default value, whose type is the key's type.
        description: The text in the config reference.
        affects: What the value determines.
        minimum: The inclusive lower bound of a non-default value.
        maximum: The inclusive upper bound of a non-default value.
        choices: The valid values, if they can be enumerated.
        requirements: The conditions without which the key has no effect.
        component: The name of the registered component that reads the key, if only one does.
        migration: The value that stored configs without this key imply.
        resolve_default: Computes the value that replaces `default`, from the config and a function that returns the
            model's backbone.
        names_columns: Whether the value lists labels of the training images. Those that a `Record` lacks are read
            from the sources' CSV columns.
    """

    default: Any
    description: str = ""
    affects: Affects = Affects.TRAINING
    minimum: float | None = None
    maximum: float | None = None
    choices: Sequence[str] = ()
    requirements: Sequence[Requirement] = ()
    component: str = ""
    migration: Migration | None = None
    resolve_default: Callable[[CfgNode, Callable[[], Any]], Any] | None = None
    names_columns: bool = False


KEYS: dict[str, Key] = {}  # By dotted name.


def define_keys(section: str, requirement: Requirement | None = None, /, **keys: Key) -> None:
    """Declare `keys` under the dotted `section`. `requirement` applies to all of them."""
    for name, key in keys.items():
        requirements = (requirement, *key.requirements) if requirement else key.requirements
        KEYS[f"{section}.{name}".lstrip(".")] = replace(key, requirements=requirements)


def get_keys(affects: Affects) -> set[str]:
    """Return the names of the keys that have any of the flags in `affects`."""
    return {name for name, key in KEYS.items() if key.affects & affects}


def get_legacy_settings(stored_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the implied value of each key with a `Migration` that `stored_settings` lacks.

    Args:
        stored_settings: The values by dotted key, from a model, a checkpoint or `results.json`.
    """
    return {
        name: key.migration.legacy_value
        for name, key in KEYS.items()
        if key.migration and name not in stored_settings and key.migration.is_applicable(stored_settings)
    }
