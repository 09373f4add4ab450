"""Runs the probes on a device, with each variant that their kernels offer, and holds the results against NumPy's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from onnxscope.engine.backends.numpy import NumpySession
from onnxscope.engine.backends.wgpu.selfcheck.probes import Probe, operators_sharing_a_kernel
from onnxscope.engine.backends.wgpu.session import WgpuSession
from onnxscope.engine.backends.wgpu.states import Counters, StateBuffers, States, state_tensor
from onnxscope.engine.gpu.adapters import Adapter
from onnxscope.engine.gpu.capabilities import WHOLE_OPERATOR, Capabilities
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.lowering import lower_with_offers
from onnxscope.engine.gpu.tensors import Tensor
from onnxscope.engine.graph.values import Array
from onnxscope.engine.ops.program import Value, tensors_in
from onnxscope.engine.records.backends import KernelFamily
from onnxscope.engine.records.doctor import Check
from onnxscope.engine.records.errors import DeviceError, FallbackError, InternalError, ModelError

Choices = Mapping[str, str]  # a variant for each of some kernel families


class KernelChecker:
    """Checks kernels on a device of its own, so that a model's device neither counts nor suffers from them."""

    def __init__(self, adapter: Adapter, kernels: KernelFamily) -> None:
        self._adapter = adapter
        self._kernels = kernels
        self._device = Device(adapter, kernels)
        self._tried: set[tuple[str, str]] = set()
        self.avoided: set[tuple[str, str]] = set()

    def check_default(self, probe: Probe) -> Check:
        """Runs the probe with the variants that a model would get."""
        return self._run(probe.name, probe, {})

    def check_variants(self, probe: Probe) -> Iterator[Check]:
        """Runs the probe with each variant that no probe has run yet, and then as a model would. Avoids what fails."""
        pending: list[Choices] = [{}]
        while pending:
            outer = pending.pop()
            offers = offered_variants(probe, self._capabilities(outer))
            # A kernel's inner choices come last, and must be known to work before the outer ones are judged.
            for position, (family, variants) in reversed(list(enumerate(offers.items()))):
                checks = {
                    variant: self._run(f"{probe.name}: {family}, {variant}", probe, {**outer, family: variant})
                    for variant in variants
                    if (family, variant) not in self._tried
                }
                passed = [variant for variant, check in checks.items() if check.verdict == "passed"]
                if not passed and not outer and position > 0:
                    # The fault may be an outer default's. These come up again under an outer variant that works.
                    continue
                for variant, check in checks.items():
                    self._tried.add((family, variant))
                    yield self._avoiding_if_failed(check, (family, variant))
                # A variant can bring up choices of its own, as Winograd does for its GEMM.
                pending += [{**outer, family: variant} for variant in passed]
        operators = [(WHOLE_OPERATOR, op) for op in operators_sharing_a_kernel(probe.op)]
        yield self._avoiding_if_failed(self.check_default(probe), *operators)

    def _avoiding_if_failed(self, check: Check, *culprits: tuple[str, str]) -> Check:
        if check.verdict == "passed":
            return check
        self.avoided.update(culprits)
        return replace(check, detail=f"{check.detail}; avoided from now on")

    def _capabilities(self, choices: Choices) -> Capabilities:
        return replace(self._device.capabilities, choices=choices, avoided=frozenset(self.avoided))

    def _run(self, name: str, probe: Probe, choices: Choices) -> Check:
        if self._device.has_failed:
            self._device = Device(self._adapter, self._kernels)
        self._device.capabilities = self._capabilities(choices)
        expected = list(probe.expected) or NumpySession(probe.program()).run(probe.inputs)
        try:
            actual = _run_on_device(probe, self._device)
        except FallbackError as error:
            return Check(name, "passed", f"not run: {error.reason}")
        except InternalError:
            raise
        except (DeviceError, ModelError) as error:
            return Check(name, "failed", str(error))
        pairs = zip(tensors_in(actual), tensors_in(expected), strict=True)
        worst = max(_relative_error(*pair) for pair in pairs)
        if worst > probe.tolerance:
            return Check(name, "failed", f"differs from NumPy by {worst:.1e}")
        return Check(name, "passed", f"error {worst:.1e}" if worst else "exact")


def _run_on_device(probe: Probe, device: Device) -> list[Value]:
    program = probe.program()
    inputs = dict(zip(program.inputs, probe.inputs, strict=True))
    buffers = StateBuffers(device, Counters())
    tensors = {}
    for name in [program.inputs[place] for place in probe.states]:
        array = inputs.pop(name)
        buffers.write(name, array)
        tensors[name] = state_tensor(name, array.shape, array.dtype)
    program = replace(program, inputs=tuple(inputs))
    return WgpuSession(program, device, fallback=False, states=States(tensors, buffers)).run(list(inputs.values()))


def offered_variants(probe: Probe, capabilities: Capabilities) -> dict[str, list[str]]:
    """The variants that the probe could take, by family, in the order in which its kernel chooses."""
    operands = [Tensor.new(array.shape, array.dtype) for array in probe.inputs]
    operands += [Tensor.of(array) for array in probe.weights]
    _, offers = lower_with_offers(probe.program().calls[0], operands, capabilities)
    by_family: dict[str, list[str]] = {}
    for problem, variants in offers.items():
        known = by_family.setdefault(problem.family, [])
        known += [variant for variant in variants if variant not in known]
    return by_family


def _relative_error(actual: Array, expected: Array) -> float:
    """The largest difference as a share of the largest value. A wrong integer, infinity or NaN makes it infinite."""
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return np.inf
    wanted = expected[finite].astype(np.float64)
    return float(np.abs(actual[finite] - wanted).max() / np.abs(wanted).max())
