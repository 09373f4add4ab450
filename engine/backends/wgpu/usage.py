"""Counts the memory and the GPU objects that a traced run used."""

from collections import Counter
from collections.abc import Iterable

from onnxscope.engine.backends.trace import Trace
from onnxscope.engine.gpu.buffers import Buffer
from onnxscope.engine.gpu.builder import PARAMETER_BYTES
from onnxscope.engine.gpu.device import Device
from onnxscope.engine.gpu.parameters import parameter_storage_bytes
from onnxscope.engine.records.profile import DescriptorUsage, MemoryUsage


def bytes_by_kind(buffers: Iterable[Buffer], dispatches: int) -> Counter[str]:
    """The memory that some plans take, whatever else the device holds.

    Which blocks of parameters a plan gets depends on the plans before it, so those count as on a new device.
    """
    sizes: Counter[str] = Counter()
    for buffer in buffers:
        sizes[buffer.kind] += buffer.size
    sizes["uniform"] = parameter_storage_bytes(dispatches)
    return sizes


def device_memory(trace: Trace) -> MemoryUsage:
    sizes = bytes_by_kind(trace.buffers, len(trace.bind_groups))
    return MemoryUsage(
        peak_bytes=sizes["weight"] + sizes["activation"] + sizes["staging"] + sizes["uniform"],
        weight_bytes=sizes["weight"],
        activation_bytes=sizes["activation"],
        activation_lower_bound_bytes=trace.peak_live_bytes,
        staging_bytes=sizes["staging"],
        uniform_bytes=sizes["uniform"],
        activation_buffers=tuple(size for _, size in trace.activation_buffers.values()),
    )


def descriptor_usage(trace: Trace, device: Device) -> DescriptorUsage:
    """What this run bound. The figures that take several runs to tell are left for the measurement to fill in."""
    bindings_by_group = {kernel.bind_group: kernel.bindings for kernel in trace.kernels}
    return DescriptorUsage(
        bind_groups=len(trace.bind_groups),
        bindings=sum(bindings_by_group.values()),
        pipelines=len(trace.shaders),
        created_per_run=0,
        storage_binding_limit=device.capabilities.storage_bindings,
        growths=(),
        layouts=len({shader.binding_kinds for shader in trace.shaders.values()}),
        buffers=len(trace.buffers),
        parameter_bytes=len(trace.bind_groups) * PARAMETER_BYTES,
        parameter_capacity_bytes=device.parameters.capacity * PARAMETER_BYTES,
    )
