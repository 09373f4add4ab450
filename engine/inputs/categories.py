"""Finds the categories and the words that a classical model knows, so that generated inputs can be made of them.

An encoder may refuse any other value, or else give the same result for all of them.
"""

import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from onnxscope.engine.graph.values import Array, attribute_values, constant_of, is_op, name_of, to_array
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.ml.common import ML_DOMAIN
from onnxscope.engine.ops.ml.encoders import encoder_column

_WORDS_PER_TEXT = 12
_ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
_KEEP_COLUMNS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_TEXT_STEPS = (*_KEEP_COLUMNS, "StringNormalizer", "Tokenizer")

# One place along an input's last axis.
_Column = tuple[ir.Value, int]


def with_known_categories(
    value: ir.Value, generated: Array, shapes: Mapping[str, Sizes], seed: int
) -> tuple[Array, str] | None:
    """An input's generated values, with known categories or words where it takes those. None if it takes none."""
    if value.graph is None or not generated.size:
        return None
    random = np.random.default_rng([seed, zlib.crc32(name_of(value).encode())])
    if generated.dtype == object and (words := _vocabulary(value)):
        texts = [" ".join(random.choice(words, _WORDS_PER_TEXT)) for _ in range(generated.size)]
        return np.array(texts, object).reshape(generated.shape), "words that the model knows"
    if ML_DOMAIN not in value.graph.opset_imports:
        return None
    table = generated.reshape(-1, generated.shape[-1] if generated.ndim else 1).copy()
    has_categories = False
    for (source, column), categories in _encoded_columns(value.graph, shapes):
        if source is value and (categories.dtype == object) == (table.dtype == object):
            table[:, column] = random.choice(categories, len(table))
            has_categories = True
    if not has_categories:
        return None
    return table.reshape(generated.shape), "categories that the model knows"


def _vocabulary(value: ir.Value) -> list[str]:
    """The words that a TfIdfVectorizer counts in this text."""
    pending = [value]
    while pending:
        for node, position in pending.pop().uses():
            if is_op(node, "TfIdfVectorizer"):
                return list(attribute_values(node).get("pool_strings", ()))
            if position == 0 and node.op_type in _TEXT_STEPS:
                pending.extend(node.outputs)
    return []


def _encoded_columns(graph: ir.Graph, shapes: Mapping[str, Sizes]) -> Iterator[tuple[_Column, Array]]:
    """Each column of an input that reaches an encoder unchanged, with the encoder's categories."""
    columns: dict[ir.Value | None, list[_Column]] = {}
    for value in graph.inputs:
        shape = shapes.get(name_of(value)) or (1,)
        columns[value] = [(value, column) for column in range(shape[-1])]
    for node in graph:
        if not node.inputs or node.inputs[0] not in columns:
            continue
        if node.domain == ML_DOMAIN and node.op_type in _ENCODERS:
            categories = _categories(node)
            if categories is not None:
                yield from ((column, categories) for column in columns[node.inputs[0]])
        elif passed_on := _columns_after(node, columns):
            columns[node.outputs[0]] = passed_on


def _categories(node: ir.Node) -> Array | None:
    given = attribute_values(node)
    if "keys_tensor" in given:
        given["keys_tensor"] = to_array(given["keys_tensor"])
    found = (encoder_column(given, prefix) for prefix in ("cats", "keys", "classes"))
    return next((each for each in found if each is not None and each.size), None)


def _columns_after(node: ir.Node, columns: Mapping[ir.Value | None, list[_Column]]) -> list[_Column]:
    """The inputs' columns that a node's result consists of. Empty if it is anything else."""
    first = columns[node.inputs[0]]
    if is_op(node, *_KEEP_COLUMNS):
        return first
    along_columns = node.attributes.get_int("axis", 0) in (1, -1)
    if is_op(node, "Concat") and along_columns and all(value in columns for value in node.inputs):
        return [column for value in node.inputs for column in columns[value]]
    picks_columns = node.op_type == "ArrayFeatureExtractor" or (is_op(node, "Gather") and along_columns)
    indices = constant_of(node.inputs[-1]) if picks_columns else None
    if indices is None or not ((indices >= -len(first)) & (indices < len(first))).all():
        return []
    return [first[int(index)] for index in indices.flat]
