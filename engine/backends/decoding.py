"""Decoding: running a language model step by step, with its state kept from one step to the next.

`Backend.open_decoder` gives a `Decoder`. `HostDecoder` serves any backend, by feeding each step's outputs to the next.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Program

if TYPE_CHECKING:
    from onnxscope.engine.backends.base import Fallbacks, Session


@dataclass(frozen=True)
class State:
    """An input that each step takes from an output of the step before, such as one layer's cached keys."""

    input: str
    output: str
    axis: int | None = None  # along which it grows with the tokens; None if its size stays, as a recurrent state's does
    is_fixed: bool = False  # whether only the first step's output is valid, as for the cache of cross-attention


@dataclass(frozen=True)
class DecoderGraph:
    """The program that decodes a batch of one, and what its inputs and outputs mean."""

    program: Program
    logits: str
    states: tuple[State, ...]
    first_program: Program | None = None  # runs the first step instead, where a model is split in two files


@dataclass(frozen=True)
class Prediction:
    """What one step says of the position after its last."""

    token: int  # the one with the largest logit
    logits: Array | None = None  # one for each token of the vocabulary, if they were asked for


@dataclass(frozen=True)
class DecoderUsage:
    """What a decoder has used. The counts run on from its opening, so their differences describe a step."""

    cache_bytes: int  # the states at their present length
    reserved_cache_bytes: int  # the memory that is set aside for them
    # The rest is None on a backend that does not drive a device itself.
    plans_created: int | None = None
    transfer_bytes: int | None = None  # to the device and back, without the weights
    device_bytes: int | None = None  # its own buffers that are alive now, with the weights
    peak_bytes: int | None = None  # the most that `device_bytes` has been


class Decoder(Protocol):
    """One sequence at a time. Its plans and weights are kept from one sequence to the next."""

    def start(self, inputs: Mapping[str, Array], max_length: int) -> None:
        """Begins a sequence that will have at most `max_length` positions, the prompt's included.

        `inputs` has each state's first value, and the inputs that no step changes, such as an encoder's output.
        """

    def step(self, inputs: Mapping[str, Array], trace: Trace | None = None, wants_logits: bool = False) -> Prediction:
        """Runs the next tokens: first the prompt, then one at a time. Inputs that the program lacks are ignored."""

    @property
    def usage(self) -> DecoderUsage: ...

    @property
    def fallbacks(self) -> "Fallbacks":
        """The nodes of the latest step that left the device."""

    @property
    def notes(self) -> Sequence[str]:
        """What a reader of the figures should know, such as that the cache could not stay on the device."""
        return ()

    def finish_traces(self) -> None:
        """Completes the detailed traces so far, on a runtime that reports its kernels only after the last run."""
        return

    def measure_memory(self, trace: Trace) -> None:
        """Puts the latest step's measured memory into its detailed trace, on a runtime whose own cannot be counted."""
        return


class HostDecoder(Decoder):
    """A decoder that keeps the state in NumPy arrays, and runs the whole program in each step."""

    def __init__(self, graph: DecoderGraph, open_session: Callable[[Program], "Session"]) -> None:
        self._graph = graph
        self._first_program = graph.first_program or graph.program
        self._sessions = {each: open_session(each) for each in dict.fromkeys((self._first_program, graph.program))}
        self._kept: dict[str, Array] = {}
        self._is_first_step = True
        self._detailed_step: tuple[Session, list[Array]] | None = None  # with its arguments
        self._fallbacks: Fallbacks = {}

    def start(self, inputs: Mapping[str, Array], max_length: int) -> None:
        self._kept = dict(inputs)
        self._is_first_step = True

    def resume(self, inputs: Mapping[str, Array]) -> None:
        """Takes over a sequence after its first step, with the states as they are now."""
        self._kept = dict(inputs)
        self._is_first_step = False

    def next_run(self, inputs: Mapping[str, Array]) -> tuple[Program, list[Array]]:
        """The program that a step with these inputs would run now, and all of its arguments."""
        program = self._first_program if self._is_first_step else self._graph.program
        feeds = {**self._kept, **inputs}
        return program, [feeds[name] for name in program.inputs]

    def step(self, inputs: Mapping[str, Array], trace: Trace | None = None, wants_logits: bool = False) -> Prediction:
        program, arguments = self.next_run(inputs)
        session = self._sessions[program]
        self._detailed_step = (session, arguments) if trace and trace.detailed else None
        results = session.run(arguments, trace=trace)
        outputs = dict(zip(program.outputs, results, strict=True))
        for state in self._graph.states:
            if self._is_first_step or not state.is_fixed:
                self._kept[state.input] = outputs[state.output]
        self._is_first_step = False
        self._fallbacks = session.fallbacks
        logits = outputs[self._graph.logits]
        last = logits.reshape(-1, logits.shape[-1])[-1]
        return Prediction(int(np.argmax(last)), last.copy() if wants_logits else None)

    @property
    def usage(self) -> DecoderUsage:
        size = sum(self._kept[state.input].nbytes for state in self._graph.states if state.input in self._kept)
        return DecoderUsage(cache_bytes=size, reserved_cache_bytes=size)

    @property
    def fallbacks(self) -> "Fallbacks":
        return self._fallbacks

    def finish_traces(self) -> None:
        for session in self._sessions.values():
            session.finish_traces()

    def measure_memory(self, trace: Trace) -> None:
        assert self._detailed_step is not None
        session, arguments = self._detailed_step
        session.measure_memory(arguments, 0, trace)
