"""Raises the opset where quantized operators need a newer one."""

from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.set_opset import set_opset


def require_opset(editor: Editor, version: int) -> None:
    """Converts an older model, and says so. All its nodes are new objects afterwards."""
    if editor.opset < version:
        set_opset.run(editor, version=version)
        editor.notes.append(f"The opset was raised from {editor.opset} to {version}, which this pass's operators need.")
        editor.opset = version
