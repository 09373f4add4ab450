"""Tables from an operator and its opset to a function: inputs positional, attributes as keywords."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from onnxscope.engine.ops.operators import Cost, Trait, declare, per_element
from onnxscope.engine.ops.program import Call
from onnxscope.engine.records.operators import Kind

MICROSOFT_DOMAIN = "com.microsoft"

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Entry:
    """One function for an operator, which holds from the opset `since` until a later entry's."""

    op: str
    domain: str
    since: int
    function: Callable[..., Any]
    widen: bool  # compute 16-bit floats in float32
    composite: bool  # written with `Composer.apply` alone, so that either backend can run it
    also: frozenset[str]  # attributes that the function takes through **keywords
    only_default: Mapping[str, Any]  # attributes that the function lacks, with the default that it behaves as

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def without_defaults(self, call: Call) -> Call:
        """The call without the attributes of `only_default` that it sets to their defaults."""
        defaults = self.only_default
        idle = {name for name, value in call.attributes.items() if name in defaults and value == defaults[name]}
        if not idle:
            return call
        return replace(call, attributes={name: value for name, value in call.attributes.items() if name not in idle})

    def unknown_attribute(self, call: Call) -> str | None:
        """An attribute that the function would not act on. Ignoring it could give a wrong result."""
        for name in call.attributes:
            if name not in self.parameters and name not in self.also:
                return name
        return None


class Registry:
    """The functions of all operators, or the GPU's kernels for them."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)

    def register(
        self,
        *ops: str,
        since: int = 1,
        domain: str = "",
        widen: bool = False,
        composite: bool = False,
        also: frozenset[str] = frozenset(),
        only_default: Mapping[str, Any] | None = None,
    ) -> Callable[[_Function], _Function]:
        def decorate(function: _Function) -> _Function:
            for name in ops:
                variants = self._entries[domain, name]
                variants.append(Entry(name, domain, since, function, widen, composite, also, only_default or {}))
                variants.sort(key=lambda entry: -entry.since)
            return function

        return decorate

    def find(self, call: Call) -> Entry | None:
        """The entry for the call's operator and opset, if there is one."""
        return self.find_by_name(call.op, call.version, call.domain)

    def find_by_name(self, name: str, opset: int, domain: str = "") -> Entry | None:
        """The entry for an operator at this opset, if there is one."""
        variants = self._entries.get((domain, name), ())
        return next((entry for entry in variants if entry.since <= opset), None)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for variants in self._entries.values() for entry in variants)


OPERATORS = Registry()


def op(
    *names: str,
    kind: Kind,
    cost: Cost,
    traits: Trait = Trait.NONE,
    since: int = 1,
    domain: str = "",
    widen: bool = False,
    composite: bool = False,
    also: frozenset[str] = frozenset(),
    only_default: Mapping[str, Any] | None = None,
) -> Callable[[_Function], _Function]:
    """Declares operators, and registers the decorated function as their meaning from the opset `since` on."""
    declare(*names, kind=kind, cost=cost, traits=traits, domain=domain)
    return OPERATORS.register(
        *names, since=since, domain=domain, widen=widen, composite=composite, also=also, only_default=only_default
    )


microsoft_composite = partial(op, domain=MICROSOFT_DOMAIN, composite=True)
elementwise_op = partial(op, kind=Kind.ELEMENTWISE, traits=Trait.ELEMENTWISE, cost=per_element(1))
