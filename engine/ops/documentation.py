"""What an operator does, as Markdown: ONNX's own text for the version in use, or ours for a fused node."""

from collections.abc import Iterator, Sequence
from inspect import cleandoc

import onnx

from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.fused.declaration import FUSED_OPERATORS


def documentation_of(op: str, domain: str, version: int) -> str | None:
    if domain == ENGINE_DOMAIN and op in FUSED_OPERATORS:
        return f"### {op}\n\nA fused node of onnxscope's engine.\n\n{FUSED_OPERATORS[op].description}"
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
