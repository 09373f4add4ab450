"""Running and planning with chosen kernel variants."""

from contextlib import contextmanager
from dataclasses import replace

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.backends.wgpu.session import WgpuSession


@contextmanager
def forcing(device, **choices):
    """Makes the device take these variants, by kernel family."""
    usual = device.capabilities
    device.capabilities = replace(usual, choices=choices)
    try:
        yield
    finally:
        device.capabilities = usual


def run_as(device, program, inputs, expected_variant, **choices):
    """Runs with these variants forced, checks that the expected one ran, and returns the outputs and kernels."""
    with forcing(device, **choices):
        trace = Trace(True)
        outputs = WgpuSession(program, device, fallback=False).run(list(inputs.values()), trace=trace)
    variants = [kernel.variant for kernel in trace.kernels]
    assert any(expected_variant in variant for variant in variants), variants
    return outputs, trace.kernels
