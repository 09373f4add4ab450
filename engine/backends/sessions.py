"""Keeps sessions open between runs, so that a repeat run plans and uploads nothing."""

import logging
from collections import OrderedDict

from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.ops.program import Program, Value
from onnxscope.engine.text.wording import counted, listed

# Each may hold a copy of the weights. Two are enough to go back and forth between steps or backends.
MAX_SESSIONS = 2

_log = logging.getLogger("onnxscope")


class SessionCache:
    """The sessions that were used last."""

    def __init__(self) -> None:
        self._sessions: OrderedDict[tuple[Backend, Program], Session] = OrderedDict()

    def session(self, backend: Backend, program: Program) -> Session:
        key = backend, program
        if key not in self._sessions:
            while len(self._sessions) >= MAX_SESSIONS:
                self._sessions.popitem(last=False)
            self._sessions[key] = backend.open(program)
        self._sessions.move_to_end(key)
        return self._sessions[key]

    def clear(self) -> None:
        self._sessions.clear()


def run_session(session: Session, feeds: Feeds) -> list[Value]:
    """Runs once, and warns of nodes that fell back to the CPU."""
    outputs = session.run(feeds.values, feeds.seed)
    for reason, nodes in session.fallbacks.items():
        _log.warning("%s ran on the CPU, because %s: %s", counted(len(nodes), "node"), reason, listed(list(nodes)))
    return outputs


def run_once(backend: Backend, program: Program, feeds: Feeds) -> list[Value]:
    """Runs a program that will not be needed again, such as a part of a model."""
    return run_session(backend.open(program), feeds)
