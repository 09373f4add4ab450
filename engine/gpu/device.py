"""One wgpu device, with the objects that outlive a plan: pipelines, weights, parameter and query storage."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import wgpu

from onnxscope.engine.gpu.adapters import Adapter
from onnxscope.engine.gpu.buffers import Buffer, Buffers
from onnxscope.engine.gpu.capabilities import Capabilities, Quirks
from onnxscope.engine.gpu.parameters import ParameterStore
from onnxscope.engine.gpu.queue import LostWorkError, Queue
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import Storage
from onnxscope.engine.gpu.timestamps import Timestamps, find_fault
from onnxscope.engine.records.backends import KernelFamily
from onnxscope.engine.records.errors import DeviceError
from onnxscope.engine.records.profile import Growth

# A limit that a request leaves out takes the adapter's value, so each default that matters is listed.
_DEFAULT_LIMITS = {
    "max-storage-buffer-binding-size": Capabilities.binding_bytes,
    "max-buffer-size": Capabilities.buffer_bytes,
    "max-storage-buffers-per-shader-stage": Capabilities.storage_bindings,
    "max-compute-workgroup-storage-size": Capabilities.workgroup_bytes,
    "max-compute-workgroups-per-dimension": Capabilities.groups_per_dimension,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "min-storage-buffer-offset-alignment": 256,
    "min-uniform-buffer-offset-alignment": 256,
}
# A counter may reset once, which costs only that run. After this many bad runs, the host's clock takes over.
_MAX_TIMESTAMP_FAULTS = 3


class OutOfMemoryError(DeviceError):
    """The driver refused an allocation."""


@dataclass(frozen=True)
class Pipeline:
    """A compiled shader, with its bind group layout."""

    number: int
    handle: Any
    layout: Any


class Device:
    """An open wgpu device, which caches pipelines and weights for all plans."""

    def __init__(self, adapter: Adapter, kernels: KernelFamily = "auto", *, minimal: bool = False) -> None:
        """A `minimal` device has WebGPU's default limits and no optional features, and runs hardware's kernels."""
        features = () if minimal else adapter.info.features
        self.info = replace(adapter.info, features=features)
        self.adapter = adapter
        self.family = adapter.family(kernels)
        self.capabilities = adapter.capabilities(kernels)
        if minimal:
            self.capabilities = Capabilities(quirks=Quirks(max_loop_iterations=adapter.quirks.max_loop_iterations))
        self.tuning_file = adapter.tuning_file(kernels)
        self.has_failed = False  # and so may be lost for good
        try:
            self.handle = adapter.handle.request_device_sync(
                required_features=list(features), required_limits=_DEFAULT_LIMITS if minimal else {}
            )
        except (RuntimeError, wgpu.GPUError) as error:
            raise DeviceError(f"Its driver could not make a device: {error}") from error
        self.created: Counter[str] = Counter()
        self.watch = Stopwatch()  # that of the current run
        self.batch_numbers = count()
        self.growths: list[Growth] = []
        # Integrated GPUs, Apple's among them, and software adapters have no memory of their own.
        self.buffers = Buffers(self.handle, self.created, shares_host_memory=adapter.info.type != "discrete")
        self.parameters = ParameterStore(self.buffers, self.growths)
        with self.reporting():
            self.queue = Queue(self.handle, self.buffers, on_cpu=adapter.info.type == "software")
        self.timestamps: Timestamps | None = None
        if "timestamp-query" in features:
            self.timestamps = Timestamps(self.handle, self.queue, self.buffers, self.growths)
        self.timestamp_fault: str | None = None  # why the timestamps were given up, if they were
        self._timestamp_faults = 0
        self._pipelines: dict[Shader, Pipeline] = {}
        self._layouts: dict[tuple[str, ...], tuple[Any, Any]] = {}
        self._weights: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns wgpu's errors into DeviceError, and marks the device as failed."""
        try:
            yield
        except LostWorkError:
            self.has_failed = True
            raise
        except wgpu.GPUError as error:
            self.has_failed = True
            kind = OutOfMemoryError if isinstance(error, wgpu.GPUOutOfMemoryError) else DeviceError
            raise kind(f"The GPU refused the work; --backend numpy avoids it. {error.message}") from error

    def check_queue(self) -> None:
        """Raises DeviceError unless the device can run a shader and report that it did."""
        with self.reporting():
            encoder = self.queue.driver.encoder()
            self.queue.compute_with_receipt(encoder, [])
            self.queue.finish(encoder)

    def pass_times(self, host_ms: float, *, per_kernel: bool) -> list[tuple[float, float]] | None:
        """When each timed pass of the latest run began and ended, or None if the timestamps cannot be right.

        The run took `host_ms`. Only a good run with a pass for each kernel makes up for earlier bad ones.
        """
        passes = self.timestamps.collect() if self.timestamps else []
        fault = find_fault(passes, host_ms)
        if fault is None:
            if per_kernel and passes:
                self._timestamp_faults = 0
            return passes
        self._timestamp_faults += 1
        if self._timestamp_faults >= _MAX_TIMESTAMP_FAULTS:
            self.timestamps = None
            self.timestamp_fault = fault
        return None

    def weight(self, storage: Storage) -> Buffer:
        """The constant on the device. It stays there while any plan uses it."""
        if (buffer := self._weights.get(storage.weight_key)) is None:
            buffer = self._weights[storage.weight_key] = self.buffers.storage(storage.nbytes, "weight")
            buffer.source = storage.constant
            self.buffers.fill(buffer, storage.weight_content().reshape(-1).view(np.uint8))
        return buffer

    def pipelines(self, shaders: Iterable[Shader]) -> dict[Shader, Pipeline]:
        """The pipeline of each shader. Those that are new compile in parallel."""
        wanted = list(dict.fromkeys(shaders))
        if missing := [shader for shader in wanted if shader not in self._pipelines]:
            self.watch.enter("compile")
            layouts = [self._layout(shader) for shader in missing]
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                for shader, compiled in zip(missing, pool.map(self._compile, missing, layouts), strict=True):
                    self._pipelines[shader] = Pipeline(len(self._pipelines), *compiled)
                    self.created["pipeline"] += 1
        return {shader: self._pipelines[shader] for shader in wanted}

    def bind_group(self, pipeline: Pipeline, ranges: Iterable[tuple[Buffer, int, int]]) -> Any:
        """Binds ranges, each a buffer with an offset and a size, in the order of the pipeline's bindings."""
        entries = [
            {"binding": index, "resource": {"buffer": buffer.handle, "offset": offset, "size": size}}
            for index, (buffer, offset, size) in enumerate(ranges)
        ]
        self.created["bind group"] += 1
        return self.handle.create_bind_group(layout=pipeline.layout, entries=entries)

    def _layout(self, shader: Shader) -> tuple[Any, Any]:
        """The layouts of the shader's bind group and of its pipeline."""
        if (kinds := shader.binding_kinds) not in self._layouts:
            layout = self.handle.create_bind_group_layout(
                entries=[
                    {"binding": index, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
                    for index, kind in enumerate(kinds)
                ]
            )
            self._layouts[kinds] = layout, self.handle.create_pipeline_layout(bind_group_layouts=[layout])
            self.created["layout"] += 1
        return self._layouts[kinds]

    def _compile(self, shader: Shader, layouts: tuple[Any, Any]) -> tuple[Any, Any]:
        stage = {"module": self.handle.create_shader_module(code=shader.source()), "entry_point": "main"}
        group_layout, pipeline_layout = layouts
        return self.handle.create_compute_pipeline(layout=pipeline_layout, compute=stage), group_layout
