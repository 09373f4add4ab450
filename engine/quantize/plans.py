"""Turns a precision for each unit into the passes that make that model."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.engine.passes.quantize.calibration import RangeMethod
from onnxscope.engine.quantize.units import Assignment, Unit, layer_precisions
from onnxscope.engine.records.budgets import AccuracyBudget
from onnxscope.engine.records.quantization import Precision
from onnxscope.engine.records.steps import OptionValue, PassChoice


@dataclass(frozen=True)
class Planner:
    """What all candidates of a search have in common."""

    units: Sequence[Unit]
    budget: AccuracyBudget
    reduce_range: bool
    ranges: RangeMethod = "mse"

    def uniform(self, precision: Precision) -> Assignment:
        """That precision for every unit that can take it. With 4-bit weights, the others get 8."""
        assignment = {unit: precision for unit in self.units if precision in unit.noise}
        if assignment and precision is Precision.WEIGHTS_4:
            return {**self.uniform(Precision.WEIGHTS_8), **assignment}
        return assignment

    def choices(self, assignment: Assignment) -> tuple[PassChoice, ...]:
        """One pass for each method in use. Its keep list names the layers that it must leave to later ones."""
        used = set(assignment.values())
        remaining = layer_precisions(self.units, assignment)
        choices = []

        def add(name: str, precisions: set[Precision], convs: bool, tables: bool, **options: OptionValue) -> None:
            if used.isdisjoint(precisions):
                return
            in_reach = [
                (layer, precision)
                for layer, precision in remaining
                if (convs or not layer.is_conv) and (tables or not layer.is_table)
            ]
            if keep := tuple(layer.name for layer, precision in in_reach if precision not in precisions):
                options["keep"] = keep
            choices.append(PassChoice(name, options, self.budget))
            taken = {layer.name for layer, precision in in_reach if precision in precisions}
            remaining[:] = [(layer, precision) for layer, precision in remaining if layer.name not in taken]

        reduce_range = self.reduce_range
        add("quantize-static", {Precision.STATIC_INT8}, True, False, ranges=self.ranges, reduce_range=reduce_range)
        add("quantize-dynamic", {Precision.DYNAMIC_INT8}, False, False, reduce_range=reduce_range)
        bits: dict[str, OptionValue] = {"bits": 8}
        if Precision.WEIGHTS_4 in used:
            wide = (layer for layer, precision in remaining if precision is Precision.WEIGHTS_8 and not layer.is_conv)
            bits = {"bits": 4, "keep_8_bit": tuple(layer.name for layer in wide)}
        add("quantize-weights", {Precision.WEIGHTS_4, Precision.WEIGHTS_8}, convs=True, tables=True, **bits)
        add("to-float16", {Precision.FLOAT16}, convs=True, tables=True)
        return tuple(choices)
