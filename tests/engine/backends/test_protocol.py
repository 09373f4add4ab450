"""A backend needs only what the protocol asks for, and a session outlives a run."""

from dataclasses import dataclass, replace

import pytest

from onnxscope.engine import Document, InputOptions, RunOptions, UsageError
from onnxscope.engine.backends import selection
from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.planner import Planner
from onnxscope.engine.ops.interpreter import Interpreter
from onnxscope.engine.records.backends import BackendInfo
from onnxscope.engine.records.profile import KernelRecord
from onnxscope.resources import SAMPLES
from support.models import assert_same, make_model, noise, save_model

TOY = RunOptions(backend="toy")


class ToySession(Session):
    """Runs the whole program as one kernel."""

    def __init__(self, program):
        self._program = program

    def run(self, arguments, seed=0, trace=None):
        trace = trace or Trace()
        trace.watch.restart("compute")
        outputs = Interpreter(seed).run(self._program, arguments)
        trace.latency_ms = trace.watch.enter("host")
        if trace.detailed:
            nodes = tuple(origin for call in self._program.calls for origin in call.origins)
            trace.kernels = [KernelRecord("all", "Toy", nodes, "cpu", "host", trace.latency_ms, 0, 0, "toy", "")]
            trace.count_host_memory(weight_bytes=64)
        return outputs


@dataclass(frozen=True)
class ToyBackend(Backend):
    name = "toy"
    has_own_kernels = False
    description = "A toy runtime"

    @classmethod
    def from_options(cls, options):
        return cls()

    @classmethod
    def choices(cls):
        return [BackendInfo(cls.description, TOY)]

    def open(self, program):
        return ToySession(program)


def test_a_new_backend_serves_every_workflow(tmp_path, monkeypatch):
    monkeypatch.setitem(selection.BACKENDS, "toy", ToyBackend)
    model = make_model(
        "i = Identity(x) y = MatMul(i, w)", {"x": noise(2, 4)}, {"w": noise(4, 4)}, shapes={"x": ["n", 4]}
    )
    document = Document(save_model(tmp_path, model))
    expected = document.run(RunOptions(backend="numpy"))
    document.apply("clean-up")

    assert selection.list_backends()[-1].options == TOY
    assert_same(list(document.run(TOY).values()), list(expected.values()))
    assert document.verify(TOY).verdict == "passed"
    profile = document.profile(TOY, runs=2)
    assert profile.backend == "toy"
    assert [kernel.flops for kernel in profile.kernels] == [2 * 4 * 4]
    assert profile.memory.peak_bytes == 64
    assert document.gain(TOY, runs=2).device == "A toy runtime"
    assert [point.size for point in document.sweep("n", [1, 3], TOY, runs=1).points] == [1, 3]
    assert document.compare(document, TOY, runs=2).outputs[0].passed
    assert not any("ONNX Runtime" in note for note in profile.notes)
    with pytest.raises(UsageError, match="no option 'threads'"):
        document.run(replace(TOY, threads=2))
    with pytest.raises(UsageError, match="variants to tune"):
        document.tune(TOY)


def test_a_repeat_run_plans_nothing(adapter, monkeypatch):
    planned = []
    plan = Planner.plan

    def counting(*arguments):
        planned.append(arguments)
        return plan(*arguments)

    monkeypatch.setattr(Planner, "plan", counting)
    document = Document(SAMPLES[0].path)
    wgpu = RunOptions(backend="wgpu")
    first = document.run(wgpu)
    assert planned
    planned.clear()
    document.set_inputs(InputOptions(seed=1))
    second = document.run(wgpu)
    assert not planned
    assert_same(list(second.values()), list(document.run(RunOptions(backend="numpy")).values()))
    assert all((first[name] != second[name]).any() for name in first)
