"""What an operator does, as Markdown: ONNX's own text for the version in use, or ours for a fused node."""

from inspect import cleandoc

import onnx

from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.fused.declaration import FUSED_OPERATORS


def documentation_of(op: str, domain: str, version: int) -> str | None:
    """The operator's documentation, or None for one that neither ONNX nor the engine defines."""
    if domain == ENGINE_DOMAIN and op in FUSED_OPERATORS:
        return f"### {op}\n\nA fused node of onnxscope's engine.\n\n{FUSED_OPERATORS[op].description}"
    if not onnx.defs.has(op, version, domain):
        return None
    schema = onnx.defs.get_schema(op, version, domain)
    sections = {
        "Attributes": [f"- **{name}**: {_one_line(each.description)}" for name, each in schema.attributes.items()],
        "Inputs": [_parameter_row(each) for each in schema.inputs],
        "Outputs": [_parameter_row(each) for each in schema.outputs],
        "Types": [_type_row(each) for each in schema.type_constraints],
    }
    parts = [f"### {op}", f"From the ONNX standard, as of opset {schema.since_version}.", cleandoc(schema.doc or "")]
    for title, rows in sections.items():
        if rows:
            parts += [f"#### {title}", "\n".join(rows)]
    return "\n\n".join(parts)


def _parameter_row(parameter: onnx.defs.OpSchema.FormalParameter) -> str:
    remarks = [_short_type(parameter.type_str)]
    if parameter.option == onnx.defs.OpSchema.FormalParameterOption.Optional:
        remarks.append("optional")
    elif parameter.option == onnx.defs.OpSchema.FormalParameterOption.Variadic:
        remarks.append("variadic")
    return f"- **{parameter.name}** ({', '.join(remarks)}): {_one_line(parameter.description)}"


def _type_row(constraint: onnx.defs.OpSchema.TypeConstraintParam) -> str:
    return f"- **{constraint.type_param_str}**: {', '.join(map(_short_type, constraint.allowed_type_strs))}"


def _short_type(name: str) -> str:
    return name.removeprefix("tensor(").removesuffix(")") if name.startswith("tensor(") else name


def _one_line(text: str) -> str:
    return " ".join(text.split())
