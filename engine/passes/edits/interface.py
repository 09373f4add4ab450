"""How the inputs and outputs of an edited model correspond to the tensors of the step before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from onnxscope.engine.graph.values import Array

Convert = Callable[[Array], Array]


@dataclass(frozen=True)
class Counterpart:
    """The tensor of the step before that an input or an output stands for.

    Where the two differ in type or layout, `to_new` makes the new value of the old one, and raises UsageError if it
    cannot. An input then also needs `to_old`, which does what the nodes that the edit added do. An output with `to_old`
    is compared in its old form, which shows what the conversion loses.
    """

    name: str
    to_new: Convert | None = None
    to_old: Convert | None = None


@dataclass
class InterfaceMap:
    """The counterparts by new name. One that is not listed is the tensor of the same name."""

    inputs: dict[str, Counterpart] = field(default_factory=dict)
    outputs: dict[str, Counterpart] = field(default_factory=dict)

    def of_input(self, name: str) -> Counterpart:
        return _counterpart(self.inputs, name)

    def of_output(self, name: str) -> Counterpart:
        return _counterpart(self.outputs, name)


def _counterpart(listed: Mapping[str, Counterpart], name: str) -> Counterpart:
    return listed.get(name) or Counterpart(name)
