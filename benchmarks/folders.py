"""Opens the folders of real models that the benchmarks are given."""

from pathlib import Path

from onnxscope.engine import Document, InputOptions


def open_folder(folder: Path) -> Document:
    """The folder's model.onnx on its inputs.npz, or on generated inputs if it has none."""
    document = Document(folder / "model.onnx")
    inputs = folder / "inputs.npz"
    document.set_inputs(InputOptions(sources=(str(inputs),) if inputs.exists() else ()))
    return document
