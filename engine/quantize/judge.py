"""Measures models against one reference, on one backend."""

from collections.abc import Sequence

from onnxscope.engine.backends.base import Backend, Session
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds
from onnxscope.engine.inputs.samples import Sample
from onnxscope.engine.ops.program import Program
from onnxscope.engine.records.requirements import Accuracy, Requirement
from onnxscope.engine.verify.metrics import named_arrays
from onnxscope.engine.verify.packing import Packing
from onnxscope.engine.verify.requirements import AccuracyMeter, without_cache

# Beyond this, the reference runs again for each measurement.
_MAX_KEPT_BYTES = 2**30


class Judge:
    """Keeps the reference's session and its outputs, so that a measurement costs one run for each sample."""

    def __init__(self, backend: Backend, reference: Program) -> None:
        self.backend = backend
        self.session = backend.open(reference)
        self._reference = reference
        self._expected: dict[str, dict[str, Array]] = {}  # by the sample's name
        self._kept_bytes = 0
        self._packing: Packing | None = None

    def expected(self, sample: Sample) -> dict[str, Array]:
        name, feeds = sample
        if name in self._expected:
            return self._expected[name]
        outputs = _outputs(self._reference, self.session, feeds)
        self._kept_bytes += sum(array.nbytes for array in outputs.values())
        if self._kept_bytes <= _MAX_KEPT_BYTES:
            self._expected[name] = outputs
        return outputs

    def measure(
        self, program: Program, session: Session, samples: Sequence[Sample], requirements: Sequence[Requirement]
    ) -> tuple[Accuracy, ...]:
        if self._packing is None and samples:
            self._packing = Packing(self._reference, samples[0][1].values)
        meters = [AccuracyMeter(each, self._packing) for each in requirements]
        for sample in samples:
            name, feeds = sample
            outputs = _outputs(program, session, feeds)
            expected = self.expected(sample)
            for meter in meters:
                meter.add(outputs, expected, name)
        return tuple(meter.result() for meter in meters)


def _outputs(program: Program, session: Session, feeds: Feeds) -> dict[str, Array]:
    return without_cache(named_arrays(program.outputs, session.run(feeds.values, feeds.seed)))
