"""The options and notes that the quantizing passes share."""

from typing import Annotated

from onnxscope.engine.passes.definition import Option

Keep = Annotated[tuple[str, ...], Option("Operators and nodes that stay float32.", names_nodes=True)]
ReduceRange = Annotated[bool, Option("Use 7-bit weights, which cannot saturate on x86 CPUs without VNNI.")]

FULL_RANGE_NOTE = (
    "The weights use all 8 bits, so sums can saturate on x86 CPUs without VNNI. "
    "For those, give quantize --reduce-range, tick 7-bit in the Quantize pane, or set the pass's option reduce_range."
)
