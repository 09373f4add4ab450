"""A model as a temporary file, on which ONNX Runtime opens sessions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from onnxscope.engine.backends.onnxruntime.library import ort_errors
from onnxscope.engine.backends.onnxruntime.matching import OrtNode
from onnxscope.engine.backends.onnxruntime.native_output import NativeOutput
from onnxscope.engine.backends.onnxruntime.providers import Provider
from onnxscope.engine.graph.save import choose_storage, save
from onnxscope.engine.graph.scratch import ScratchFolder
from onnxscope.engine.graph.staging import StagedFile
from onnxscope.engine.graph.values import name_of, values_of
from onnxscope.engine.ops.fused.export import with_definitions
from onnxscope.engine.records.errors import ModelError


class ModelFile:
    """Saves the model with the wanted values as its outputs. `outputs` lists those that it has."""

    def __init__(self, source: ir.Model, wanted: Sequence[str], *, external: bool = False) -> None:
        self._folder = ScratchFolder("onnxscope-")
        self.path = Path(self._folder.name) / "model.onnx"
        model = with_definitions(source)
        values = {name_of(value): value for value in values_of(model.graph)}
        self.outputs = list(dict.fromkeys(name for name in wanted if name in values))
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in self.outputs)
        if external:
            choose_storage(model, external=True)
        with StagedFile(self.path) as staged:
            save(model, staged)
            staged.commit()

    def open(self, provider: Provider, settings: Any, output: NativeOutput | None = None) -> Any:
        """An inference session. It raises ModelError only if the provider works on other models."""
        try:
            with ort_errors():
                return provider.open_session(str(self.path), settings, output)
        except ModelError:
            provider.require_working()
            raise

    def open_and_read(
        self, provider: Provider, settings: Any, output: NativeOutput | None = None
    ) -> tuple[Any, list[OrtNode]]:
        """A session, with its nodes after ONNX Runtime's own rewrites, in running order."""
        optimized = self.path.with_name("optimized.onnx")
        settings.optimized_model_filepath = str(optimized)
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        session = self.open(provider, settings, output)
        return session, _nodes_in(onnx.load(optimized, load_external_data=False).graph)


def _nodes_in(graph: onnx.GraphProto) -> list[OrtNode]:
    nodes = []
    for node in graph.node:
        bodies = {each.name: _nodes_in(each.g) for each in node.attribute if each.HasField("g")}
        nodes.append(OrtNode(node.name, node.op_type, tuple(node.input), tuple(node.output), bodies))
    return nodes
