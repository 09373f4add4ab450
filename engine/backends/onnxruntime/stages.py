"""Cuts a program into stages, at each of which the device or the CPU runs all that is ready for it."""

from collections.abc import Iterator, Mapping

from onnxscope.engine.ops.program import Call, Program


def stages_of(program: Program, on_cpu: Mapping[Call, bool]) -> dict[Call, int]:
    """Each call's stage, with as few stages as there can be. Calls that `on_cpu` lacks only pass their inputs on."""
    candidates = (_stages(program, on_cpu, cpu_first) for cpu_first in (False, True))
    return min(candidates, key=lambda stages: len(set(stages.values())))


def _stages(program: Program, on_cpu: Mapping[Call, bool], cpu_first: bool) -> dict[Call, int]:
    ready_at: dict[str, int] = {}  # by tensor
    stages = {}
    for call, reads, writes in _in_order(program):
        stage = max((ready_at.get(name, 0) for name in reads), default=0)
        if call is not None and call in on_cpu:
            is_cpu_stage = (stage % 2 == 0) == cpu_first
            if is_cpu_stage != on_cpu[call]:
                stage += 1
            stages[call] = stage
        ready_at.update(dict.fromkeys(filter(None, writes), stage))
    return stages


def _in_order(program: Program) -> Iterator[tuple[Call | None, tuple[str, ...], tuple[str, ...]]]:
    """Each call with what it reads and writes. Control flow comes after its subgraphs, which wait for its inputs."""
    for call in program.calls:
        for body in call.bodies:
            yield None, call.inputs, body.inputs
            yield from _in_order(body)
        yield call, (*call.reads, *(name for body in call.bodies for name in body.outputs)), call.outputs
