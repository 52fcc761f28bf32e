"""Registries of the components that a config selects by name. docs/plugins.md gives each registry's signature."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from .config import flatten_config
from .config.keys import KEYS, Affects, Key
from .errors import UserError, make_unknown_name_error

Component = TypeVar("Component", bound=Callable[..., Any])


class Registry:
    """A mapping from names to callables with a common signature.

    Args:
        kind: The component type, for error messages.
        parameters: The names of the positional arguments that each component is called with.
        return_type: A description of what each component returns.
        affects: What the components' config keys determine, unless they are given as `Key` instances.
        accepts_module_instances: Whether an `nn.Module` instance whose `forward` has this signature is valid.
    """

    def __init__(
        self,
        kind: str,
        parameters: Sequence[str],
        return_type: str,
        affects: Affects = Affects.TRAINING,
        accepts_module_instances: bool = False,
    ) -> None:
        self.kind, self._affects = kind, affects
        self._parameters, self._return_type = parameters, return_type
        self._accepts_module_instances = accepts_module_instances
        self._components: dict[str, Callable[..., Any]] = {}
        self._listeners: list[Callable[[str], None]] = []

    def register(
        self, name: str | None = None, keys: Mapping[str, Any] | None = None
    ) -> Callable[[Component], Component]:
        """Return a decorator that registers a component.

        Args:
            name: The name in configs. The default is the component's `__name__`.
            keys: The component's config keys, `dg.<name>.<key>`, each as a default value or a `Key`.

        Raises:
            UserError: If the name is missing or taken, or the component does not have this registry's signature.
        """
        if callable(name):
            raise UserError(f"Register a {self.kind} with parentheses: @..._REGISTRY.register()")

        def add_component(component: Component) -> Component:
            component_name = name or getattr(component, "__name__", "")
            self._check_component(component_name or type(component).__name__, component)
            if not component_name:
                raise UserError(f'This {self.kind} has no __name__. Pass a name: register("name")')
            section = f"dg.{component_name}"
            has_section = any(f"{key}.".startswith(f"{section}.") for key in KEYS)
            if component_name in self._components or (keys and has_section):
                raise UserError(f"The name '{component_name}' is taken. Register the {self.kind} under another name.")
            self._components[component_name] = component
            for key_name, value in flatten_config(keys or {}).items():
                key = value if isinstance(value, Key) else Key(value, affects=self._affects)
                affects = key.affects | self._affects if key.affects == Affects.TRAINING else key.affects
                KEYS[f"{section}.{key_name}"] = dataclasses.replace(key, affects=affects, component=component_name)
            for listener in self._listeners:
                listener(component_name)
            return component

        return add_component

    def add_listener(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with each registered name, and with each name that is registered later."""
        self._listeners.append(listener)
        for name in self._components:
            listener(name)

    def get(self, name: str) -> Callable[..., Any]:
        """Return the component `name`, or raise `UserError` with the most similar registered name."""
        if name not in self._components:
            raise make_unknown_name_error(
                self.kind, name, self._components, "If it is your own, load its file with --plugin."
            )
        return self._components[name]

    def __contains__(self, name: object) -> bool:
        return name in self._components

    def __iter__(self) -> Iterator[str]:
        return iter(self._components)

    def _check_component(self, name: str, component: Any) -> None:
        if problem := self._find_problem(component):
            raise UserError(
                f"The {self.kind} '{name}' {problem}. Register a factory: a function or class that takes "
                f"({', '.join(self._parameters)}) and returns {self._return_type}."
            )

    def _find_problem(self, component: Any) -> str | None:
        nn = sys.modules.get("torch.nn")  # Data sets are registered without torch.
        module_class = nn.Module if nn else ()
        is_instance = isinstance(component, module_class)
        component_class = component if isinstance(component, type) else type(component)
        if not callable(component):
            return f"is a {component_class.__name__}, which is not callable"
        if is_instance and not self._accepts_module_instances:
            return "is an nn.Module instance"
        # torch's own layers and losses accept the right number of arguments only by coincidence.
        if nn and component_class.__module__.startswith("torch.nn.") and component is not nn.Identity:
            return f"is torch.nn.{component_class.__name__}"
        if self._accepts_module_instances and not is_instance and issubclass(component_class, module_class):
            is_objective = hasattr(component, "required_labels")
            return None if is_objective else "is an nn.Module class that does not subclass dg_plugins.Objective"
        signature = inspect.signature(component.forward if is_instance else component)
        try:
            signature.bind(*self._parameters)
        except TypeError:
            return f"takes ({', '.join(signature.parameters)})"
        return None


_ARCHITECTURE = Affects.TRAINING | Affects.ARCHITECTURE

BACKBONE_REGISTRY = Registry("backbone", ["cfg"], "a dg_plugins.Backbone", _ARCHITECTURE)
NECK_REGISTRY = Registry("neck", ["cfg", "channels", "num_domains"], "an nn.Module", _ARCHITECTURE)
HEAD_REGISTRY = Registry("head", ["cfg", "channels"], "a dg_plugins.Head", _ARCHITECTURE)
LOSS_REGISTRY = Registry("loss", ["prediction", "cfg"], "a scalar tensor", accepts_module_instances=True)
HOOK_REGISTRY = Registry("hook", ["engine"], "a dg_plugins.Hook")
ENGINE_REGISTRY = Registry("engine", ["cfg", "datamanager", "model"], "a dg_plugins.BaselineEngine")
DATASET_REGISTRY = Registry(
    "data set", ["cfg"], "a list of dg_plugins.Record, or a dg_plugins.Split", Affects.TRAINING | Affects.DATA
)
