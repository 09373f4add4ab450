"""What ONNX Runtime and onnxruntime-web have in common as backends."""

from onnxscope.engine.backends.base import Backend, Partitioner
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.backends import RunOptions
from onnxscope.engine.text.providers import require_no_islands


class ProviderBackend(Backend, Partitioner):
    """A backend that divides a model among execution providers. A subclass defines `partitions`."""

    options: RunOptions

    def require_supported(self, program: Program) -> None:
        if not self.options.fallback and program.model is not None:
            require_no_islands(self.partitions(program))

    @property
    def partitioner(self) -> Partitioner:
        return self
