"""The one selection that every pane shares."""

from dataclasses import dataclass

from onnxscope.engine.records.profile import KernelRecord
from onnxscope.views.graph.layout import Role


@dataclass(frozen=True)
class Selection:
    name: str
    origins: tuple[str, ...] = ()  # lead to the node's counterpart at another step
    role: Role = "node"

    @staticmethod
    def of_kernel(kernel: KernelRecord) -> "Selection":
        return Selection(kernel.name, kernel.nodes)

    def covers(self, kernel: KernelRecord) -> bool:
        # The kernels of a function's body bear other names than its call, but the same origins.
        return self.role == "node" and (kernel.name == self.name or kernel.nodes == self.origins)
