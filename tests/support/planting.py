"""ONNX Runtime with a fault planted in it, which shows only in what its sessions give.

The tests and benchmarks/wrong_node.py share it. A plant names a node, as a real fault is tied to one shape or weight.
"""

import json
import os
import signal
import sys
import threading
from dataclasses import astuple, dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxscope.engine import ModelError, RunOptions
from onnxscope.engine.backends.base import Backend
from onnxscope.engine.backends.onnxruntime.backend import OrtBackend
from onnxscope.engine.ops.flatten import flatten


@dataclass(frozen=True)
class Plant:
    node: str
    effect: str = "scale"  # or offset, clip, ripple, nan, raise, crash, hang
    size: float = 0.5
    # The nodes that follow it in a fused kernel. It is wrong only if it and they pass their results on to each other
    # alone, so it is right as soon as one of those is an output.
    fused_with: tuple[str, ...] = ()


def planted(*plants, backend="planted"):
    """Options for a backend with these faults. They travel in the options, so that another process has them too."""
    return RunOptions(backend=backend, provider=json.dumps([astuple(plant) for plant in plants]))


@dataclass(frozen=True)
class PlantedBackend(Backend):
    name = "planted"
    has_own_kernels = False
    option_names = frozenset({"provider"})
    description = "ONNX Runtime with planted faults"

    plants: tuple[Plant, ...]

    @classmethod
    def from_options(cls, options):
        return cls(tuple(Plant(*fields, tuple(fused_with)) for *fields, fused_with in json.loads(options.provider)))

    @classmethod
    def choices(cls):
        return []

    def open(self, program):
        model = program.model.clone()
        nodes = {node.name: node for node in model.graph.all_nodes()}
        for plant in self.plants:
            if _is_triggered(plant, nodes):
                _spoil(plant, nodes[plant.node])
        runtime = OrtBackend.from_options(RunOptions(backend="onnxruntime", threads=1))
        return runtime.open(replace(flatten(model), outputs=program.outputs))


class CrashingBackend(PlantedBackend):
    name = "crashing"
    can_crash = True


def _is_triggered(plant, nodes):
    chain = [nodes.get(name) for name in (plant.node, *plant.fused_with)]
    if None in chain:
        return False
    return not any(node.outputs[0].is_graph_output() for node in chain[:-1])


def _spoil(plant, node):
    if plant.effect == "raise":
        raise ModelError("ONNX Runtime cannot run this: a planted error")
    if plant.effect == "crash":
        if sys.platform == "win32":
            os._exit(0xC0000005 - 2**32)  # The status of an access violation, as a signed number.
        os.kill(os.getpid(), signal.SIGKILL)
    if plant.effect == "hang":
        threading.Event().wait()
    result = node.outputs[0]
    added = []

    def apply(op, *operands):
        inputs = [each if isinstance(each, ir.Value) else constant(each) for each in operands]
        added.append(ir.node(op, inputs, outputs=[ir.Value(name=f"{result.name}#{len(added)}")]))
        return added[-1].outputs[0]

    def constant(number):
        value = ir.Value(name=f"{result.name}#{len(added)}")
        added.append(ir.node("Constant", [], {"value": ir.tensor(np.array(number, np.float32))}, outputs=[value]))
        return value

    readers = list(result.uses())
    if plant.effect == "scale":
        wrong = apply("Mul", result, 1 + plant.size)
    elif plant.effect == "nan":
        wrong = apply("Mul", result, np.nan)
    else:
        limit = apply("Mul", apply("ReduceMax", apply("Abs", result)), plant.size)
        if plant.effect == "offset":
            wrong = apply("Add", result, limit)
        elif plant.effect == "clip":
            wrong = apply("Max", apply("Min", result, limit), apply("Neg", limit))
        else:
            wrong = apply("Add", result, apply("Mul", apply("Sin", apply("Mul", result, 50.0)), limit))
    graph = node.graph
    graph.insert_after(node, added)
    for reader, index in readers:
        reader.replace_input_with(index, wrong)
    for index, output in enumerate(graph.outputs):
        if output is result:
            graph.outputs[index] = wrong
    wrong.name, result.name = result.name, f"{result.name}#right"
    wrong.type = result.type
