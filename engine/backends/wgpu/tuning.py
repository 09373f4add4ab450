"""Autotuning: times the variants of each kernel at a model's shapes, and remembers the fastest for the adapter."""

from collections.abc import Mapping
from dataclasses import replace

from onnxscope.engine.backends.wgpu.planner import LoweredCall
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.gpu.builder import Dispatch, Offers, Problem
from onnxscope.engine.gpu.cache import write_cache
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.lowering import lower_with_offers
from onnxscope.engine.gpu.peaks import time_alone
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.records.backends import Tuned
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.measuring import ReportProgress

# A variant must take less than this share of the default's time, so that noise does not replace a default.
_CLEAR_WIN = 0.93
# A variant this many times slower than the best is timed only once.
_HOPELESS = 2.0
_ROUNDS = 2
_RUNS_PER_ROUND = 2


def tune(session: WgpuSession, feeds: Feeds, progress: ReportProgress) -> tuple[Tuned, ...]:
    progress("Planning and compiling")
    session.run(feeds.values, feeds.seed)
    device = session.device
    winners: dict[str, str] = {}
    results = []
    with device.reporting():
        for lowered in list(session.lowered_calls()):
            # A winner can bring up choices of its own, as Winograd does for its GEMM.
            while problem := _next_problem(device, lowered, winners):
                progress(f"Autotuning {lowered.call.name}")
                result = _time_variants(device, lowered, problem, winners)
                winners[problem.name] = result.winner
                results.append(result)
    device.capabilities = replace(device.capabilities, choices={**device.capabilities.choices, **winners})
    if not write_cache(device.tuning_file, dict(device.capabilities.choices)):
        raise UsageError(f"cannot write {device.tuning_file}. Set ONNXSCOPE_CACHE_DIR to a folder that can be written.")
    return tuple(results)


def _next_problem(device: Device, lowered: LoweredCall, winners: Mapping[str, str]) -> Problem | None:
    """A choice of variants in this call that has no winner yet."""
    _, offers = _plan(device, lowered, winners)
    return next((problem for problem in offers if problem.name not in winners), None)


def _time_variants(device: Device, lowered: LoweredCall, problem: Problem, winners: Mapping[str, str]) -> Tuned:
    _, offers = _plan(device, lowered, winners)
    plans = {}
    for variant in offers[problem]:
        dispatches, _ = _plan(device, lowered, {**winners, problem.name: variant})
        if dispatches:
            plans[variant] = dispatches
    times = {variant: min(time_alone(device, plan, 1)) for variant, plan in plans.items()}
    contenders = [variant for variant, time in times.items() if time < _HOPELESS * min(times.values())]
    for _round in range(_ROUNDS):
        for variant in contenders:
            times[variant] = min(times[variant], *time_alone(device, plans[variant], _RUNS_PER_ROUND))
    default = next(iter(times))
    fastest = min(times, key=times.__getitem__)
    winner = fastest if times[fastest] < _CLEAR_WIN * times[default] else default
    return Tuned(problem.name, default, winner, times)


def _plan(device: Device, lowered: LoweredCall, choices: Mapping[str, str]) -> tuple[list[Dispatch], Offers]:
    """The call's dispatches with these choices, and the choices that it offers. Both are empty if it cannot run."""
    return lower_with_offers(lowered.call, lowered.operands, replace(device.capabilities, choices=choices))
