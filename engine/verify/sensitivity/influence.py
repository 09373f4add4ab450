"""Estimates, without running anything, how much of each tensor's relative error reaches the outputs.

Most operators pass a relative error on as it is. A sum dilutes it: an error in a small residual branch is small beside
the stream that the branch is added to. The estimate only orders the ablations, and is never shown.
"""

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from onnxscope.engine.ops.common import is_float
from onnxscope.engine.ops.program import Call, Program
from onnxscope.engine.records.operators import Kind
from onnxscope.engine.verify.sensitivity.pairing import Values

_SUMS = ("Add", "Sub", "Sum", "Concat", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
# An addend with values beyond this is an attention mask, which dilutes nothing.
_MASK_VALUE = 1e4


def influences(
    program: Program, values: Values, outputs: Collection[str], packers: Collection[str] = ()
) -> dict[str, float]:
    """For each tensor, the outputs' relative error per unit of its own. `values` are those of one run.

    The Concats that `packers` names dilute nothing, since their small parts are judged alone.
    """
    power: dict[str, float] = defaultdict(float, dict.fromkeys(outputs, 1.0))
    for call in reversed(program.calls):
        if call.operator.kind is Kind.SHAPE:
            continue
        onward = max((power[name] for name in call.outputs), default=0.0)
        shares = _shares_of_a_sum(call, values) if call.op in _SUMS and call.name not in packers else {}
        for name in call.reads:
            power[name] = min(power[name] + onward * shares.get(name, 1.0), 1.0)
    return {name: math.sqrt(each) for name, each in power.items()}


def _shares_of_a_sum(call: Call, values: Values) -> dict[str, float]:
    """Each addend's share of the power of all."""
    powers = {}
    for name in call.reads if not call.op.startswith("Skip") else call.inputs[:2]:
        addend = values.get(name)
        if isinstance(addend, np.ndarray) and is_float(addend.dtype) and addend.size:
            wide = addend.astype(np.float32, copy=False)
            if wide.min() > -_MASK_VALUE:
                with np.errstate(all="ignore"):
                    powers[name] = float(np.square(wide).mean())
    total = sum(powers.values())
    return {name: power / total for name, power in powers.items()} if 0 < total < math.inf else {}
