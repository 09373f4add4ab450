"""Reads the profiles that onnxruntime-web printed, from a saved console.

Browsers put a time, a level or a source line before and after each message, and other messages between them.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

Event = dict[str, Any]

_EVENT_START = re.compile(r'\{\s*"cat"\s*:\s*"(Session|Node|Kernel|Api)"')
_FIRST_EVENTS = ("model_loading_array", "model_loading_uri")
# In WebAssembly every process has this id, and a thread's id is an address.
_EMSCRIPTEN_PID = 42
_MIN_THREAD_ADDRESS = 2**16
_JSEP_START = '[profiling] kernel "'
_JSEP_KERNEL = re.compile(r'\[profiling\] kernel "(?P<id>\d+)\|(?P<op>\w+)\|(?P<node>.*)\|(?P<program>\w*)" ')
_JSEP_TIME = re.compile(r"execution time: (\d{1,15}) ns")
_JSEP_TENSOR = re.compile(r"(input|output)\[\d+\]: \[([\d,]*)\] \| (\w+)")
_MAX_JSEP_LINE = 10_000
_DECODER = json.JSONDecoder()


@dataclass(eq=False)
class PrintedProfile:
    """One session's events, in the form of a profile's file."""

    events: list[Event] = field(default_factory=list)
    has_latency: bool = True  # Otherwise only the GPU's kernels were printed, and a run's time is their sum.
    is_from_a_browser: bool = True

    @classmethod
    def of_file(cls, events: list[Event]) -> "PrintedProfile":
        """A whole JSON file, which is also what a console's lines make up once their prefixes are gone."""
        first = events[0] if events else {}
        thread = first.get("tid")
        is_address = isinstance(thread, int) and thread >= _MIN_THREAD_ADDRESS
        return cls(events, is_from_a_browser=first.get("pid") == _EMSCRIPTEN_PID and is_address)


@dataclass(frozen=True)
class _Dispatch:
    """A line of the builds whose kernels are written in JavaScript (JSEP)."""

    kernel_id: str
    op: str
    node: str
    program: str
    duration_us: float
    tensors: Sequence[tuple[str, str, str]]  # side, dimensions, type


def parse_event(line: str, start: int = 0) -> tuple[Event, bool]:
    """The trace event that begins there, and whether a comma announces another."""
    event, end = _DECODER.raw_decode(line, start)
    return event, line[end:].lstrip().startswith(",")


def read_console(text: str) -> list[PrintedProfile]:
    """The profiles among a console's lines. Raises ValueError for one that is not whole."""
    profiles: list[PrintedProfile] = []
    dispatches = []
    expects_more = False
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        if found := _EVENT_START.search(line):
            try:
                event, has_comma = parse_event(line, found.start())
            except ValueError:
                raise ValueError(f"the event in line {number:,} is broken or cut off") from None
            is_first = event.get("name") in _FIRST_EVENTS
            if is_first == expects_more:
                missing = "end of the profile before" if is_first else "start of the profile in"
                raise ValueError(f"the {missing} line {number:,} is missing; open the console before it is printed")
            if is_first:
                profiles.append(PrintedProfile(is_from_a_browser=event.get("pid") == _EMSCRIPTEN_PID))
            profiles[-1].events.append(event)
            expects_more = has_comma
        elif _JSEP_START in line:
            dispatches.append(_parse_dispatch(line, number))
    if expects_more:
        raise ValueError("the end of the profile is missing")
    if dispatches and len(profiles) == 1:
        profiles[0].events += [_device_event(each, number) for number, each in enumerate(dispatches)]
    elif dispatches:
        profiles.append(PrintedProfile(_events_of(dispatches), has_latency=False))
    return profiles


def _parse_dispatch(line: str, number: int) -> _Dispatch:
    message = line[line.index(_JSEP_START) :][:_MAX_JSEP_LINE]
    kernel = _JSEP_KERNEL.match(message)
    time = _JSEP_TIME.search(message)
    if kernel is None or time is None:
        raise ValueError(f"the kernel in line {number:,} is broken or cut off")
    tensors = _JSEP_TENSOR.findall(message, kernel.end())
    return _Dispatch(kernel["id"], kernel["op"], kernel["node"], kernel["program"], int(time[1]) / 1000, tensors)


def _device_event(dispatch: _Dispatch, start: float) -> Event:
    name = f"{dispatch.node}&{dispatch.op}&{dispatch.program}"
    return {"cat": "Api", "name": name, "ts": start, "dur": dispatch.duration_us}


def _whole_runs(dispatches: Sequence[_Dispatch]) -> list[list[_Dispatch]]:
    """Cuts the lines into runs. One begins where the first kernel comes again, after others."""
    first = dispatches[0]
    is_only_kernel = all(each.kernel_id == first.kernel_id for each in dispatches)
    runs = [[first]]
    for previous, dispatch in pairwise(dispatches):
        if is_only_kernel:
            begins_run = previous.program == dispatches[-1].program
        else:
            begins_run = dispatch.kernel_id == first.kernel_id != previous.kernel_id
        if begins_run:
            runs.append([])
        runs[-1].append(dispatch)
    # The console may have been opened or saved in the middle of a run.
    if len(runs) > 1 and _kernel_ids(runs[-1]) < _kernel_ids(runs[-2]):
        runs.pop()
    return runs


def _kernel_ids(run: Sequence[_Dispatch]) -> set[str]:
    return {dispatch.kernel_id for dispatch in run}


def _events_of(dispatches: Sequence[_Dispatch]) -> list[Event]:
    """Makes up the runs and the launches, which these lines lack."""
    events: list[Event] = []
    now = 0.0
    for run in _whole_runs(dispatches):
        start = now
        for _, of_one_kernel in groupby(run, key=lambda each: each.kernel_id):
            own = list(of_one_kernel)
            events.append(_launch_event(own[-1], now))
            for dispatch in own:
                events.append(_device_event(dispatch, now))
                # Each takes a nanosecond more, so that one that reads as 0 keeps its place in the order.
                now += dispatch.duration_us + 0.001
        events.append({"cat": "Session", "name": "model_run", "ts": start, "dur": now - start - 0.0005})
    return events


def _launch_event(dispatch: _Dispatch, start: float) -> Event:
    shapes: dict[str, list[object]] = {"input": [], "output": []}
    for side, dims, dtype in dispatch.tensors:
        shapes[side].append({dtype: [int(dim) for dim in dims.split(",") if dim]})
    arguments = {
        "op_name": dispatch.op,
        "provider": "JsExecutionProvider",
        "input_type_shape": shapes["input"],
        "output_type_shape": shapes["output"],
    }
    return {"cat": "Node", "name": f"{dispatch.node}_kernel_time", "ts": start, "dur": 0, "args": arguments}
