"""onnxscope as an ONNX backend, for `onnx.backend.test` and for code written against that interface."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

from onnxscope.engine.backends.selection import choose_backend
from onnxscope.engine.graph.load import from_proto
from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.weights import WeightReader
from onnxscope.engine.inputs.feeds import conform
from onnxscope.engine.ops.flatten import flatten
from onnxscope.engine.ops.maps import as_dicts
from onnxscope.engine.ops.program import map_tensors
from onnxscope.engine.records.backends import BackendName, RunOptions
from onnxscope.engine.records.errors import UsageError

__all__ = ["prepare", "run_model", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, proto: onnx.ModelProto, options: RunOptions) -> None:
        own = onnx.ModelProto()
        own.CopyFrom(proto)
        model, _ = from_proto(own, WeightReader(None))
        self._inputs = [declared(value) for value in model.graph.inputs]
        program = flatten(model)
        self._outputs = namedtupledict("Outputs", program.outputs)
        backend, _ = choose_backend(options, measuring=False)
        self._session = backend.open(program)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs the model. `inputs` is a list in the graph's order, or a mapping by name."""
        names = [each.name for each in self._inputs]
        if isinstance(inputs, Mapping) and inputs.keys() == set(names):
            inputs = [inputs[name] for name in names]
        values = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if not isinstance(values, Sequence) or len(values) != len(names):
            raise UsageError(f"The model takes the inputs {names}.")
        arguments = [conform(each, value) for each, value in zip(self._inputs, values, strict=True)]
        # Copies, because an output may be a weight or an input.
        outputs: tuple[Any, ...] = self._outputs(
            *(as_dicts(map_tensors(each, np.array)) for each in self._session.run(arguments))
        )
        return outputs


def prepare(
    model: onnx.ModelProto, device: str = "CPU", *, backend: BackendName = "numpy", fallback: bool = True, **kwargs: Any
) -> BackendRep:
    """Makes a model ready to run on `backend`. With `fallback=False`, a node that would run on the CPU raises."""
    if not supports_device(device):
        raise UsageError(f"The device must be 'CPU', not '{device}'. Choose the GPU with backend='wgpu'.")
    return _Prepared(model, RunOptions(backend=backend, fallback=fallback or backend == "numpy"))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepares a model and runs it once."""
    return prepare(model, device, **kwargs).run(inputs)


def supports_device(device: str) -> bool:
    return device == "CPU"
