"""The engine's workflows, for a process that only sends them to the worker.

Importing the real ones brings in onnx and wgpu, which takes a second. At run time each name here is a stand-in that
the worker unpickles as the real function, while a type checker sees the real one.
"""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope.engine.workflows import *  # noqa: F403
else:

    @dataclass(frozen=True)
    class _StandIn:
        name: str

        def __reduce__(self) -> tuple[object, ...]:
            return pkgutil.resolve_name, (f"onnxscope.engine.workflows:{self.name}",)

    def __getattr__(name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return _StandIn(name)
