"""Writes docs/operators.md from the registries."""

from pathlib import Path

import onnx

from onnxscope.engine.gpu.builder import KERNELS
from onnxscope.engine.gpu.lowering import why_never_on_gpu
from onnxscope.engine.ops.disputes import DISPUTES, Dispute
from onnxscope.engine.ops.integer_layers import PLAN_DOMAIN
from onnxscope.engine.ops.interpreter import implementation_of
from onnxscope.engine.ops.registry import OPERATORS
from onnxscope.engine.records.operators import Kind
from operator_probes import call_of, types_on_gpu

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"

HEADING = """\
# Operators

`scripts/make_operator_table.py` generates this page. Its last section lists
[where ONNX Runtime and the standard disagree](#where-onnx-runtime-and-the-standard-disagree).

**Kind** is the family that the operator declares. Colours, findings and `kernels[].kind` in a profile follow it.

**NumPy** takes every type that ONNX allows. The column says whose code runs: the engine's `own`, the standard's
`function body`, or `onnx.reference`, which is slow and is labelled in profiles. With `none`, the operator cannot run.

**wgpu** says how a node reaches the GPU: by a `kernel`, `composed` of other operators' kernels, or with `no dispatch`
because it is a view or shape arithmetic. `control` flow is steered by the host while its body runs on the GPU.
Everything else falls back to the `CPU`, and says so.

**Types** are those of the first input that the GPU takes. f16 needs the feature `shader-f16`. Arithmetic on i64 needs
`shader-int64`; without it, i64 can still be moved, cast and used as indices.

| Operator | Kind | NumPy | wgpu | Types |
| --- | --- | --- | --- | --- |
"""

DISPUTES_HEADING = """
## Where ONNX Runtime and the standard disagree

The engine follows ONNX Runtime where exporters rely on it, or where the standard leaves the result open. Elsewhere it
follows the standard, or NumPy if neither gives a consistent result. A node that is known to be such a case is not
folded, so each runtime still decides its result in an export.

Only ONNX Runtime defines the `com.microsoft` operators and their defaults. An attribute may always be set to its
default, and a value that the engine does not implement is refused as unsupported. Note these cases:

- MultiHeadAttention with a past but no present outputs attends to that past. ONNX Runtime's CPU kernel ignores the
  past, and reads beyond the new keys.
- Without `router_weights`, QMoE always normalizes the chosen experts' weights, even if `normalize_routing_weights`
  is 0. ONNX Runtime's CPU provider does the same.
- SparseAttention is computed densely, under a mask.
- With `sliding_window_cache`, GroupQueryAttention writes zeros into the rows that a short text leaves unused.
  ONNX Runtime leaves those rows unspecified, so the two may differ there.

| Operators | Case | The standard | ONNX Runtime | The engine follows |
| --- | --- | --- | --- | --- |
"""


def row(op: str, domain: str) -> str:
    call = call_of(op, domain)
    entry = OPERATORS.find(call)
    kernel = KERNELS.find(call)
    on_cpu = (implementation_of(call) or "none").replace("numpy", "own")
    if call.operator.kind is Kind.CONTROL_FLOW:
        route = "control"
        types = "any"
    elif op == "Constant" or (kernel and kernel.function.__module__.endswith(".host")):
        route = "no dispatch"
        types = "any"
    elif why_never_on_gpu(call):
        route = "CPU"
        types = ""
    elif kernel or (entry and entry.composite):
        route = "kernel" if kernel else "composed"
        types = " ".join(types_on_gpu(op, domain))
    else:
        route = "composed"
        types = "as its function body allows"
    return f"| {domain + '.' if domain else ''}{op} | {call.operator.kind} | {on_cpu} | {route} | {types} |\n"


def dispute_row(dispute: Dispute) -> str:
    cells = [", ".join(dispute.operators), dispute.case, dispute.standard, dispute.onnx_runtime, dispute.follows]
    return f"| {' | '.join(cells)} |\n"


def page() -> str:
    standard = {("", schema.name) for schema in onnx.defs.get_all_schemas() if not schema.domain}
    implemented = {(entry.domain, entry.op) for entry in OPERATORS if entry.domain != PLAN_DOMAIN}
    operators = "".join(row(op, domain) for domain, op in sorted(standard | implemented))
    disputes = "".join(map(dispute_row, sorted(DISPUTES, key=lambda dispute: dispute.operators)))
    return HEADING + operators + DISPUTES_HEADING + disputes


if __name__ == "__main__":
    PAGE.write_text(page())
