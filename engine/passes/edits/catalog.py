"""The edits by name."""

from onnxscope.engine.passes.edits.attributes import set_attribute
from onnxscope.engine.passes.edits.batch.edit import dynamic_batch
from onnxscope.engine.passes.edits.element_types import set_input_type, set_output_type
from onnxscope.engine.passes.edits.metadata import set_metadata
from onnxscope.engine.passes.edits.nodes import insert, remove, rewire
from onnxscope.engine.passes.edits.outputs import add_outputs, cut, drop_outputs
from onnxscope.engine.passes.edits.preprocessing import fold_preprocessing
from onnxscope.engine.passes.edits.rename import rename
from onnxscope.engine.passes.edits.shapes import set_dimensions, set_shapes
from onnxscope.engine.passes.edits.weights import set_weight, store_weights

_ALL = (
    rename,
    cut,
    add_outputs,
    drop_outputs,
    set_shapes,
    set_dimensions,
    set_input_type,
    set_output_type,
    remove,
    rewire,
    insert,
    set_attribute,
    set_weight,
    store_weights,
    set_metadata,
    dynamic_batch,
    fold_preprocessing,
)
EDITS = {each.name: each for each in _ALL}
