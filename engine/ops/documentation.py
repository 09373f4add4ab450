"""What an operator does, as Markdown: ONNX's own text for the version in use, or ours for a fused node."""

from collections.abc import Iterator, Sequence
from inspect import cleandoc

import onnx

from onnxscope.engine.graph.values import ENGINE_DOMAIN

_TAIL = " Then it adds any residual, and applies `activation`, whose slope is PRelu's."
_FUSED = {
    "FusedConv": "`FusedConv(X, W, B?, residual?, slope?)` is Conv. With `layout` NHWC, all but W and B have their "
    "channels last." + _TAIL,
    "ConvTransposeMatMul": "`ConvTransposeMatMul(X, W, B?, residual?, slope?)` is ConvTranspose, computed as a matrix "
    "product and a gathering sum." + _TAIL,
    "FullyConnected": "`FullyConnected(A, W, B?, residual?, slope?)` is A·W + B." + _TAIL,
    "IntegerFullyConnected": "`IntegerFullyConnected(A, W, B?, residual?, slope?, a_zero?, w_zero?, a_scale, "
    "w_scale?)` scales the sums of MatMulInteger and adds B." + _TAIL,
    "ChannelsLastPool": "`ChannelsLastPool(X)` is the operator that `pool` names, on a tensor with its channels last.",
    "Norm": "`Norm(X, scale, bias?)` is layer normalization from `axis` on, or without `center` RMS normalization.",
    "FusedAttention": "`FusedAttention(Q, K, V, mask?)` is softmax(Q·K × `scale`, masked)·V, with each tensor "
    "transposed by its `perm`.",
    "Elementwise": "`Elementwise(…)` runs the element-wise operators in `steps` as one kernel. Their operands are "
    "numbered: the node's inputs, then each step's result.",
}


def documentation_of(op: str, domain: str, version: int) -> str | None:
    if domain == ENGINE_DOMAIN and op in _FUSED:
        return f"### {op}\n\nA fused node of onnxscope's engine.\n\n{_FUSED[op]}"
    if not onnx.defs.has(op, version, domain):
        return None
    schema = onnx.defs.get_schema(op, version, domain)
    attributes = [f"- **{name}**: {_line(each.description)}" for name, each in schema.attributes.items()]
    sections = {"Attributes": attributes, "Inputs": _formals(schema.inputs), "Outputs": _formals(schema.outputs)}
    sections["Types"] = [
        f"- **{each.type_param_str}**: {', '.join(_short(kind) for kind in each.allowed_type_strs)}"
        for each in schema.type_constraints
    ]
    parts = [f"### {op}", f"From the ONNX standard, as of opset {schema.since_version}.", cleandoc(schema.doc or "")]
    return "\n\n".join([*parts, *(f"#### {title}\n\n" + "\n".join(rows) for title, rows in sections.items() if rows)])


def _formals(formals: Sequence[onnx.defs.OpSchema.FormalParameter]) -> list[str]:
    def remarks(formal: onnx.defs.OpSchema.FormalParameter) -> Iterator[str]:
        yield _short(formal.type_str)
        if formal.option != onnx.defs.OpSchema.FormalParameterOption.Single:
            yield str(formal.option).rpartition(".")[2].lower()

    return [f"- **{each.name}** ({', '.join(remarks(each))}): {_line(each.description)}" for each in formals]


def _short(kind: str) -> str:
    return kind.removeprefix("tensor(").removesuffix(")") if kind.startswith("tensor(") else kind


def _line(text: str) -> str:
    return " ".join(text.split())
