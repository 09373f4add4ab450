"""Computes ConvTranspose as a matmul followed by col2im."""

from typing import Annotated

from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.passes.definition import Option, graph_pass
from onnxscope.engine.passes.editor import Editor
from onnxscope.engine.passes.epilogue import EpilogueMatcher
from onnxscope.engine.passes.fuse_conv import match_convolution
from onnxscope.engine.passes.matching import Decline


@graph_pass("convtranspose-to-matmul", "engine", "Compute ConvTranspose as a matmul and col2im", replaces_kernels=True)
def convtranspose_to_matmul(
    editor: Editor,
    *,
    min_channels: Annotated[int, Option("With fewer input channels per group, the direct kernel stays.")] = 2,
) -> None:
    """ConvTranspose(X, W) → col2im(X[pixels, Cin] · W[Cin, taps × Cout]), with its epilogue.

    The direct kernel multiplies mostly zeros when the stride exceeds 1, which the matmul does not.
    """
    matcher = EpilogueMatcher(editor)
    for node in editor.nodes("ConvTranspose"):
        with editor.attempt(node):
            shape = editor.shape(node.inputs[1])
            if not shape or not isinstance(shape[0], int):
                raise Decline("its number of input channels is unknown")
            depth = shape[0] // node.attributes.get_int("group", 1)
            if depth < min_channels:
                raise Decline(f"each sum spans {depth} input channel(s), fewer than min_channels={min_channels}")
            epilogue, inputs, attributes = match_convolution(editor, matcher, node)
            reason = f"each sum spans {depth} input channel(s), which a matmul does without multiplying zeros"
            if epilogue.parts:
                reason += f"; its output feeds only its {epilogue.describe()}"
            editor.replace(epilogue.nodes, "ConvTransposeMatMul", inputs, attributes, reason, domain=ENGINE_DOMAIN)
