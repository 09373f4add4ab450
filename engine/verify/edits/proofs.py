"""The checks that some edits bring, for what a comparison with the step before cannot show."""

from collections.abc import Callable

from onnxscope.engine.records.steps import Verification
from onnxscope.engine.verify.edits.batch_proof import prove_batch
from onnxscope.engine.verify.edits.trial import EditTrial

# Gets the verdict of the comparison with the step before, unless that failed, and returns the edit's verdict.
Proof = Callable[[EditTrial, Verification], Verification]

# By the name of each edit whose effect is "proves".
PROOFS: dict[str, Proof] = {"dynamic-batch": prove_batch}
