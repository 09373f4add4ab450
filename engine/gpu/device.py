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
from onnxscope.engine.gpu.shaders import Shader
from onnxscope.engine.gpu.stopwatch import Stopwatch
from onnxscope.engine.gpu.tensors import Storage
from onnxscope.engine.gpu.timestamps import Timestamps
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
        self.capabilities = adapter.capabilities(kernels)
        if minimal:
            self.capabilities = Capabilities(quirks=Quirks(max_loop_iterations=adapter.quirks.max_loop_iterations))
        self.tuning_file = adapter.tuning_file(kernels)
        self.has_failed = False  # and so may be lost for good
        with self.reporting():
            self.handle = adapter.handle.request_device_sync(
                required_features=list(features), required_limits=_DEFAULT_LIMITS if minimal else {}
            )
        self.created: Counter[str] = Counter()
        self.watch = Stopwatch()  # that of the current run
        self.batch_numbers = count()
        self.growths: list[Growth] = []
        self.buffers = Buffers(self.handle, self.created, shares_host_memory=adapter.info.type == "software")
        self.parameters = ParameterStore(self.buffers, self.growths)
        self.timestamps = Timestamps(self.handle, self.buffers, self.growths) if "timestamp-query" in features else None
        self._pipelines: dict[Shader, Pipeline] = {}
        self._layouts: dict[tuple[str, ...], tuple[Any, Any]] = {}
        self._weights: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns wgpu's errors into DeviceError, and marks the device as failed."""
        try:
            yield
        except wgpu.GPUError as error:
            self.has_failed = True
            raise DeviceError(f"The GPU refused the work; --backend numpy avoids it. {error.message}") from error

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
