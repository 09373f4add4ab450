"""Describes the inputs that a model ran on."""

from onnxscope.engine.records.inputs import InputInfo
from onnxscope.engine.text.wording import format_shape, format_tensor


def describe_input_shape(info: InputInfo) -> str:
    """The shape, with a remark if its dynamic dimensions took default sizes."""
    shape = format_shape(info.shape)
    if not info.assumed:
        return shape
    dynamic = sum(not isinstance(dim, int) for dim in info.declared_shape or ())
    return f"{shape} (default)" if len(info.assumed) == dynamic else f"{shape} (partly default)"


def describe_input(info: InputInfo) -> str:
    origin = f"generated: {info.source}" if info.generated else f"from {info.source}"
    assumed = f"; assumed {', '.join(info.assumed)}" if info.assumed else ""
    return f"{info.name}: {format_tensor(info.dtype, info.shape)} ({origin}{assumed})"
