"""Cuts a list of dispatches into submits that no driver refuses and no watchdog ends."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.engine.gpu.builder import Dispatch

# The first submit is short, so that the GPU starts while the host encodes the rest. Each next one is twice as long.
FIRST_DISPATCHES = 64
# A submit costs the host as much as encoding this many dispatches, so fewer do not get one.
_MIN_DISPATCHES = 32
# Each dispatch is a pass of its own while kernels are timed, and Metal loses the device near 2,048 passes.
MAX_PASSES = 512
# Windows resets the GPU after 2 s. The estimate is for a slow integrated GPU.
MAX_SECONDS = 0.5
_FLOPS_PER_SECOND = 50e9
_BYTES_PER_SECOND = 5e9


@dataclass(frozen=True)
class Submit:
    """A run of dispatches that go to the device together."""

    start: int
    stop: int
    estimated_seconds: float


def estimate_seconds(dispatch: Dispatch) -> float:
    return dispatch.flops / _FLOPS_PER_SECOND + dispatch.bytes / _BYTES_PER_SECOND


def cut_into_submits(dispatches: Sequence[Dispatch], *, starts_early: bool, has_pass_each: bool) -> list[Submit]:
    """At least one submit. A dispatch that is too long by itself gets one of its own."""
    submits = []
    start = 0
    seconds = 0.0
    room = FIRST_DISPATCHES
    for index, dispatch in enumerate(dispatches):
        cost = estimate_seconds(dispatch)
        count = index - start
        is_worth_starting = starts_early and count >= room and len(dispatches) - index >= _MIN_DISPATCHES
        is_full = (has_pass_each and count == MAX_PASSES) or (count > 0 and seconds + cost > MAX_SECONDS)
        if is_worth_starting or is_full:
            submits.append(Submit(start, index, seconds))
            start = index
            seconds = 0.0
            room *= 2
        seconds += cost
    return [*submits, Submit(start, len(dispatches), seconds)]
