"""Times the variants of each kernel at a model's shapes, and remembers the winners for the adapter."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from onnxscope.engine.backends.wgpu.planner import LoweredCall
from onnxscope.engine.backends.wgpu.session import GpuSession
from onnxscope.engine.gpu.builder import Dispatch, NotOnGpu, Offers
from onnxscope.engine.gpu.cache import write_cache
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.lowering import lower
from onnxscope.engine.gpu.peaks import time_alone
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.records.backends import Tuned
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.profile import FallbackCause

# A variant must win clearly, so that noise does not replace a default. One far behind gets no more tries.
_CLEAR_WIN, _HOPELESS, _TRIES = 0.93, 2.0, 5


def tune(session: GpuSession, feeds: Feeds, progress: Callable[[str], None]) -> tuple[Tuned, ...]:
    progress("Planning and compiling")
    session.run(feeds.values, feeds.seed)
    device, winners, results = session.device, dict[str, str](), []
    with session.device.reporting():
        for lowered in list(session.lowered_calls()):
            # A winner can bring up choices of its own, as Winograd does for its product.
            while problem := next((p for p in _plan(device, lowered, winners)[1] if p not in winners), None):
                progress(f"Tuning {lowered.call.name}")
                results.append(_race(device, lowered, problem, winners))
                winners[problem] = results[-1].winner
    device.capabilities = replace(device.capabilities, choices={**device.capabilities.choices, **winners})
    if not write_cache(device.tuning_file, dict(device.capabilities.choices)):
        raise UsageError(f"cannot write {device.tuning_file}. Set ONNXSCOPE_CACHE_DIR to a folder that can be written.")
    return tuple(results)


def _race(device: Device, lowered: LoweredCall, problem: str, winners: Mapping[str, str]) -> Tuned:
    variants = _plan(device, lowered, winners)[1][problem]
    plans = {name: plan for name in variants if (plan := _plan(device, lowered, {**winners, problem: name})[0])}
    times = {name: min(time_alone(device, plan, 1)) for name, plan in plans.items()}
    for name in [name for name, time in times.items() if time < _HOPELESS * min(times.values())] * 2:
        times[name] = min(times[name], *time_alone(device, plans[name], _TRIES // 2))
    default, best = next(iter(times)), min(times, key=times.__getitem__)
    return Tuned(problem, default, best if times[best] < _CLEAR_WIN * times[default] else default, times)


def _plan(device: Device, lowered: LoweredCall, choices: Mapping[str, str]) -> tuple[list[Dispatch], Offers]:
    def read(_: Tensor) -> Array:
        raise NotOnGpu(FallbackCause.DATA_DEPENDENT_SHAPE, "its plan depends on values")

    offers: Offers = {}
    try:
        _, dispatches = lower(
            lowered.call, lowered.operands, replace(device.capabilities, choices=choices), read, offers
        )
    except NotOnGpu:
        return [], {}
    return dispatches, offers
