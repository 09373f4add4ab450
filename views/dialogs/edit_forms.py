"""What the dialog of each edit asks for, filled in from the graph that is on show."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from onnxscope.engine.records.graph import GraphSnapshot, NodeInfo, TensorInfo
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.steps import FILE_OPTION, HASH_OPTION, PassChoice, PassInfo, PassOption
from onnxscope.engine.text.pass_options import flat_value
from onnxscope.engine.text.wording import format_tensor
from onnxscope.views.dialogs.edit_dialog import Entered, Field, Form
from onnxscope.views.widgets.names import short_name

_ELEMENT_TYPES = (
    *("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
)


def _filled(name: str, entered: Entered) -> PassChoice:
    """The edit with those options that are not blank."""
    return PassChoice(name, {key: value for key, value in entered.items() if value not in ("", ())})


def _as_labels(values: Iterable[str]) -> dict[str, str]:
    return {value: value for value in values}


def _described(graph: GraphSnapshot, names: Iterable[str]) -> dict[str, str]:
    return {name: f"{name}   {format_tensor(graph.tensors[name].dtype, graph.tensors[name].shape)}" for name in names}


def rename(name: str, what: Literal["node", "tensor"]) -> Form:
    return Form(
        "Rename",
        f"The {what} '{short_name(name)}' gets this name.",
        [Field("new", "Name", value=name)],
        lambda entered: PassChoice("rename", {"old": (name,), "new": (entered["new"],), "what": what}),
    )


def set_attribute(node: NodeInfo, key: str = "") -> Form:
    present = dict(node.attributes)
    return Form(
        "Set an Attribute",
        f"Sets an attribute of {node.op} '{short_name(node.name)}'. Without a value, it is removed.",
        [
            Field("key", "Attribute", value=key or next(iter(present), ""), suggestions=list(present)),
            Field("value", "Value", hint="A number, a text, or a list such as 1,1", follows="key", texts=present),
        ],
        lambda entered: PassChoice("set-attribute", {"node": node.name, **entered}),
        focus="value" if key else "",
    )


def rewire(graph: GraphSnapshot, node: NodeInfo, tensor: str = "") -> Form:
    """`tensor` is the present input to start with."""
    present = dict(enumerate(node.inputs))
    places = {at: f"{at}: {name or 'left out'}" for at, name in present.items()}
    places[len(places)] = f"{len(places)}: a further input"
    chosen = node.inputs.index(tensor) if tensor and tensor in node.inputs else 0
    hint = "Without one, an optional input is left out"
    return Form(
        "Rewire an Input",
        f"{node.op} '{short_name(node.name)}' reads another tensor.",
        [
            Field("input", "Input", "choice", chosen, choices=places),
            Field("tensor", "Tensor", hint=hint, suggestions=list(graph.tensors), follows="input", texts=present),
        ],
        lambda entered: PassChoice("rewire", {"node": node.name, **entered}),
        focus="tensor",
    )


def insert(graph: GraphSnapshot, tensor: str) -> Form:
    readers = {node.name: f"Only {node.name}" for node in graph.nodes if tensor in node.inputs}
    return Form(
        "Insert a Node",
        f"The new node's first input is '{short_name(tensor)}'.",
        [
            Field("op", "Operator", hint="A standard one, such as Softmax or Clip"),
            Field(
                "inputs", "Further inputs", "lines", (), "One on each line: a tensor, or a constant such as 6 or [0,1]"
            ),
            Field("attributes", "Attributes", "lines", (), "One on each line, such as axis=1"),
            Field("before", "Read by", "choice", choices={"": "All that read the tensor now", **readers}),
            Field("name", "Name", hint="Optional"),
        ],
        lambda entered: PassChoice("insert", {**_filled("", entered).options, "op": entered["op"], "after": tensor}),
    )


def set_weight(graph: GraphSnapshot, weights: Sequence[str]) -> Form:
    return Form(
        "Replace a Weight",
        "The new values get the weight's type, and may have another shape.",
        [
            Field("weight", "Weight", "choice", choices=_described(graph, weights)),
            Field(FILE_OPTION, "File", "file", hint="A .npy, .npz or .pb file"),
        ],
        lambda entered: PassChoice("set-weight", entered),
        focus=FILE_OPTION,
    )


def cut(graph: GraphSnapshot, start: str = "") -> Form:
    """With `start`, that tensor is proposed as the only input."""

    def edit(entered: Entered) -> PassChoice:
        # Untouched inputs are left to the edit, which then drops those that nothing needs any more.
        inputs = () if entered["inputs"] == graph.inputs else entered["inputs"]
        return _filled("cut", {**entered, "inputs": inputs})

    return Form(
        "Cut or Reorder",
        "The model keeps what lies between these tensors, one on each line, and takes and gives them in this order.",
        [
            Field("inputs", "Inputs", "lines", (start,) if start else graph.inputs, "Those that are still needed"),
            Field("outputs", "Outputs", "lines", graph.outputs, "The present ones"),
        ],
        edit,
    )


def set_shape(graph: GraphSnapshot, name: str = "") -> Form:
    shapes = {each: _shape_text(graph.tensors[each]) for each in graph.inputs}
    return Form(
        "Set an Input's Shape",
        "Each dimension is a size, a name, or ? for a dynamic one. Sizes that are written into nodes stay as they are.",
        [
            Field("input", "Input", "choice", name, choices=_described(graph, graph.inputs)),
            Field("shape", "Shape", hint="batch, 3, 224, 224", follows="input", texts=shapes),
        ],
        lambda entered: PassChoice("set-shapes", {"inputs": (entered["input"],), "shapes": (entered["shape"],)}),
        focus="shape",
    )


def _shape_text(tensor: TensorInfo) -> str:
    if tensor.shape is None:
        return ""
    return ", ".join("?" if dim is None else str(dim) for dim in tensor.shape) or "scalar"


def named_dimensions(graph: GraphSnapshot) -> list[str]:
    dims = (dim for name in graph.inputs for dim in graph.tensors[name].shape or ())
    return list(dict.fromkeys(dim for dim in dims if isinstance(dim, str)))


def set_dimension(graph: GraphSnapshot) -> Form:
    return Form(
        "Fix or Rename a Dimension",
        "The dimension changes in all inputs that have it.",
        [
            Field("name", "Dimension", "choice", choices=_as_labels(named_dimensions(graph))),
            Field("value", "Size or name"),
        ],
        lambda entered: PassChoice("set-dimensions", {"names": (entered["name"],), "values": (entered["value"],)}),
        focus="value",
    )


def set_type(graph: GraphSnapshot, role: str = "", name: str = "") -> Form:
    terminals = {("input", each): f"Input {text}" for each, text in _described(graph, graph.inputs).items()}
    terminals |= {("output", each): f"Output {text}" for each, text in _described(graph, graph.outputs).items()}

    def edit(entered: Entered) -> PassChoice:
        side, terminal = entered["terminal"]
        return PassChoice(f"set-{side}-type", {side: terminal, "dtype": entered["dtype"]})

    return Form(
        "Change a Type",
        "A Cast inside the model converts between the old type and the new one.",
        [
            Field("terminal", "Tensor", "choice", (role, name), choices=terminals),
            Field("dtype", "New type", "choice", choices=_as_labels(_ELEMENT_TYPES)),
        ],
        edit,
        focus="dtype",
    )


def dynamic_batch() -> Form:
    hint = "By default, all that start with a batch of 1. Or one on each line, as NAME or NAME:AXIS"
    return Form(
        "Make the Batch Dynamic",
        "Sizes that the exporter baked in are rewritten. A batch of three samples must then equal three single runs.",
        [Field("dimension", "Dimension's name", value="batch"), Field("inputs", "Inputs", "lines", (), hint)],
        lambda entered: _filled("dynamic-batch", entered),
    )


def fold_preprocessing(graph: GraphSnapshot, options: InputOptions, name: str = "") -> Form:
    """The mean and the scale start as those with which images are read now."""
    likely = max(graph.inputs, key=lambda each: len(graph.tensors[each].shape or ()))
    layouts = {"keep": "As the model has it", "nhwc": "Channels last (NHWC)", "nchw": "Channels first (NCHW)"}
    return Form(
        "Fold Image Preprocessing",
        "The input takes pixels from 0 to 255, and the model computes (pixel − mean) / scale. The mean and the scale "
        "are in the model's channel order.",
        [
            Field("input", "Input", "choice", name or likely, choices=_described(graph, graph.inputs)),
            Field("type", "Pixel type", "choice", choices=_as_labels(("uint8", "float32"))),
            Field("layout", "Pixel layout", "choice", choices=layouts),
            Field("swap_channels", "Channel order", "switch", False, "Swap red and blue"),
            Field("mean", "Mean", value=", ".join(map(str, options.mean)), hint="0, or one for each channel"),
            Field("scale", "Scale", value=", ".join(map(str, options.scale)), hint="255, or one for each channel"),
        ],
        lambda entered: _filled("fold-preprocessing", entered),
        focus="mean",
    )


def set_metadata(present: Mapping[str, str]) -> Form:
    fields = ("doc_string", "domain", "model_version", "producer_name", "producer_version")
    return Form(
        "Set Metadata",
        f"Without a value, the entry is removed. The model's own fields are {', '.join(fields)}.",
        [
            Field("key", "Key", suggestions=[*present, *fields]),
            Field("value", "Value", follows="key", texts=present),
        ],
        lambda entered: PassChoice("set-metadata", {"entries": (f"{entered['key']}={entered['value']}",)}),
    )


def store_weights() -> Form:
    places = {"external": "As external data, beside the file", "inside": "Inside the file"}
    return Form(
        "Store the Weights",
        "This takes effect when the model is exported.",
        [Field("where", "Weights", "choice", choices=places)],
        lambda entered: PassChoice("store-weights", entered),
    )


def for_step(info: PassInfo, choice: PassChoice) -> Form:
    """All options of an edit that is in the list of steps. A file is hashed anew."""
    options = [option for option in info.typed_options if option.name != HASH_OPTION]
    fields = [_field_of(option, choice) for option in options]
    return Form(f"Options of {info.name}", f"{info.summary}.", fields, lambda entered: _filled(info.name, entered))


def _field_of(option: PassOption, choice: PassChoice) -> Field:
    value = choice.options.get(option.name, option.default)
    match option.type:
        case "boolean":
            return Field(option.name, option.name, "switch", value)
        case "choice":
            return Field(option.name, option.name, "choice", value, choices={x: str(x) for x in option.choices})
        case "names":
            return Field(option.name, option.name, "lines", value, option.help)
    kind: Literal["file", "text"] = "file" if option.name == FILE_OPTION else "text"
    return Field(option.name, option.name, kind, str(flat_value(value)), option.help)
