"""What `doctor` found out about this machine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from onnxscope.engine.records.backends import AdapterInfo

CheckVerdict = Literal["passed", "failed"]


@dataclass(frozen=True)
class Check:
    """One thing that was tried. Something optional that is missing has passed, and `detail` says that it is missing."""

    name: str
    verdict: CheckVerdict
    detail: str


@dataclass(frozen=True)
class Section:
    """The checks of one adapter, or of one kind of runtime."""

    name: str
    checks: tuple[Check, ...]
    adapter: AdapterInfo | None = None

    @property
    def verdict(self) -> CheckVerdict:
        return _worst(check.verdict for check in self.checks)


@dataclass(frozen=True)
class DoctorReport:
    """Every check, with the facts that a bug report needs."""

    machine: str
    versions: Mapping[str, str]
    adapters: tuple[Section, ...]
    runtimes: tuple[Section, ...] = ()

    @property
    def verdict(self) -> CheckVerdict:
        return _worst(section.verdict for section in (*self.adapters, *self.runtimes))


def _worst(verdicts: Iterable[CheckVerdict]) -> CheckVerdict:
    return "failed" if "failed" in verdicts else "passed"
