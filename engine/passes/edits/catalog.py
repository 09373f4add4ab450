"""The edits by name."""

from onnxscope.engine.passes.edits.outputs import add_outputs, cut, drop_outputs
from onnxscope.engine.passes.edits.rename import rename

_ALL = (
    rename,
    cut,
    add_outputs,
    drop_outputs,
)
EDITS = {each.name: each for each in _ALL}
