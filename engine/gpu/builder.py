"""What a kernel function works with: it makes tensors and dispatches, and touches no device."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from onnxscope.engine.gpu.capabilities import Capabilities
from onnxscope.engine.gpu.shaders import WORD_PAIR, Shader, Slot, value_type
from onnxscope.engine.gpu.tensors import Storage, Tensor, ceil_div, shares_words
from onnxscope.engine.graph.values import Array, DType
from onnxscope.engine.ops.common import Ints, InvalidNodeError, Sizes, ints
from onnxscope.engine.ops.context import composed_call
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.registry import Registry
from onnxscope.engine.records.profile import FallbackCause
from onnxscope.engine.text.wording import format_bytes

KERNELS = Registry()
kernel = KERNELS.register

PARAMETER_BYTES = 512
# The longest loop that every driver finishes. `Capabilities.quirks` tells whether this driver has a limit.
MAX_LOOP_ITERATIONS = 60_000
WHY_RANDOM_ON_CPU = "random numbers are drawn on the CPU, so that every backend gets the same ones"

Parameter = int | float | Sequence[int]
# A Tensor, a list of them, or None.
Symbol = Any
# Takes the contents of some tensors, and returns an array.
HostFunction = Callable[..., Array]
# Gives a tensor that the host computes in each run, with this function of these tensors.
Derive = Callable[[HostFunction, Sequence[Tensor]], Tensor]


class NotOnGpu(Exception):
    """The node must run on the CPU. The message tells the user why, and `cause` tells the code."""

    def __init__(self, cause: FallbackCause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Problem:
    """A kernel family at certain sizes, for which one of its variants is chosen."""

    family: str
    sizes: tuple[object, ...]

    @property
    def name(self) -> str:
        """Its key in `Capabilities.choices`, and in the stored autotuning results."""
        return f"{self.family} {self.sizes}"


Offers = dict[Problem, tuple[str, ...]]  # the variants that can solve each


@dataclass(frozen=True)
class CostPerKey:
    """What each key of a KV cache adds to a dispatch's cost. The dispatch's own figures are for `max_keys`."""

    flops: int
    bytes: int
    max_keys: int


@dataclass(frozen=True)
class Dispatch:
    """One launch of a shader, with its operands and its cost."""

    shader: Shader
    storages: tuple[Storage, ...]  # one per slot
    parameters: bytes
    groups: int
    variant: str
    flops: int
    bytes: int
    per_key: CostPerKey | None = None  # where only a run knows how much of a KV cache is in use

    def with_keys(self, keys: int) -> "Dispatch":
        """The dispatch with its cost in a run whose KV cache holds this many keys."""
        if self.per_key is None:
            return self
        unused = max(self.per_key.max_keys - keys, 0)
        flops = self.flops - unused * self.per_key.flops
        return replace(self, flops=flops, bytes=self.bytes - unused * self.per_key.bytes)

    @property
    def needs(self) -> tuple[str, ...]:
        """What it asks beyond WebGPU's default limits and features."""
        default = Capabilities()
        needs = []
        if any(slot.dtype == "float16" for slot in self.shader.slots):
            needs.append("the feature shader-f16")
        if any(slot.value in ("i64", "u64") for slot in self.shader.slots):
            needs.append("64-bit integers, which WebGPU lacks")
        storage_bindings = len(self.shader.binding_kinds) - 1
        if storage_bindings > default.storage_bindings:
            needs.append(f"over {default.storage_bindings} storage bindings")
        if any(each.nbytes > default.binding_bytes for each in self.storages):
            needs.append(f"a binding of over {format_bytes(default.binding_bytes)}")
        return tuple(needs)


class Builder:
    """Gathers the dispatches of one node. Kernel functions get it as their first argument, `k`."""

    def __init__(
        self,
        call: Call,
        capabilities: Capabilities,
        read: Callable[[Tensor], Array],
        lower: Callable[["Builder", Call, Sequence[Symbol]], list[Symbol]],
        derive: Derive | None = None,
    ) -> None:
        self.call = call
        self.capabilities = capabilities
        self.dispatches: list[Dispatch] = []
        self.chain: list[Any] | None = None  # while a list, element-wise operators gather here to share a dispatch
        self.offers: Offers = {}
        self._made: set[Storage] = set()
        self._read = read
        self._lower = lower
        self._derive = derive

    @property
    def output_count(self) -> int:
        return len(self.call.outputs)

    def wants_output(self, index: int) -> bool:
        """Whether the node has this optional output."""
        return any(self.call.outputs[index : index + 1])

    def apply(self, op: str, *operands: Symbol, **attributes: Any) -> Any:
        """The first output of a standard operator. NumPy arrays may stand for constants."""
        symbols = [Tensor.of(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x for x in operands]
        return self.lower(composed_call(op, len(symbols), attributes, self.call), symbols)[0]

    def lower(self, call: Call, operands: Sequence[Symbol]) -> list[Symbol]:
        """Lowers another call as part of this node, and returns its results."""
        outer = self.call
        self.call = call
        try:
            return self._lower(self, call, operands)
        finally:
            self.call = outer

    @overload
    def value(self, tensor: Tensor) -> Array: ...
    @overload
    def value(self, tensor: Tensor | None) -> Array | None: ...
    def value(self, tensor: Tensor | None) -> Array | None:
        """The content of a shape parameter. The plan then holds only while that content stays the same."""
        if tensor is None:
            return None
        if tensor.constant is not None:
            return tensor.constant
        if not tensor.size:
            return np.empty(tensor.shape, tensor.dtype)
        self._require_outside(tensor)
        return self._read(tensor)

    def on_host(self, function: HostFunction, *operands: Tensor | Ints | None) -> Tensor:
        """What `function` makes of the operands' contents. The host computes it in each run.

        Where `value` ties the plan to a content, this ties it only to the result's shape. So it suits offsets,
        which differ in each iteration of a loop. The result is a constant if the operands are.
        """
        contents = [self.value(x) if isinstance(x, Tensor) and _is_known(x) else x for x in operands]
        variables = {at: x for at, x in enumerate(contents) if isinstance(x, Tensor)}

        def compute(*arrays: Array) -> Array:
            arrived = dict(zip(variables, arrays, strict=True))
            return function(*(arrived.get(at, content) for at, content in enumerate(contents)))

        if not variables or self._derive is None:
            return Tensor.of(compute(*(self.value(x) for x in variables.values())))
        for tensor in variables.values():
            self._require_outside(tensor)
        return self._derive(compute, list(variables.values()))

    def _require_outside(self, tensor: Tensor) -> None:
        """The host cannot wait in the middle of a node, so it cannot read what the node's own dispatches write."""
        if tensor.storage in self._made:
            raise NotOnGpu(
                FallbackCause.DATA_DEPENDENT_SHAPE, "one of its shapes depends on a value that it computes itself"
            )

    @overload
    def ints(self, given: Tensor | Ints) -> list[int]: ...
    @overload
    def ints(self, given: Tensor | Ints | None) -> list[int] | None: ...
    def ints(self, given: Tensor | Ints | None) -> list[int] | None:
        """A shape parameter that is an attribute in some opsets and an input in others."""
        if given is None:
            return None
        return ints(self.value(given) if isinstance(given, Tensor) else given)

    def choose(self, family: str, sizes: Sequence[object], variants: Sequence[str]) -> str:
        """The variant that was autotuned for these sizes, or else the first that works on this driver."""
        problem = Problem(family, tuple(sizes))
        distinct = tuple(each for each in dict.fromkeys(variants) if not self.capabilities.avoids(family, each))
        if not distinct:
            raise NotOnGpu(FallbackCause.PRECISION, f"the kernel '{family}' gives wrong results on this driver")
        if len(distinct) > 1:
            self.offers[problem] = distinct
        choices = self.capabilities.choices
        chosen = choices.get(problem.name) or choices.get(family)
        return chosen if chosen in distinct else distinct[0]

    def new(self, shape: Sequence[int], dtype: DType) -> Tensor:
        """A tensor for one of this node's dispatches to write."""
        tensor = Tensor.new(tuple(shape), dtype, self.call.name)
        self._made.add(tensor.storage)
        return tensor

    def stored_type(self, dtype: DType) -> str:
        """The WGSL type of values that are only moved."""
        found = value_type(dtype, self.capabilities.int64)
        if found is None:
            raise NotOnGpu(
                FallbackCause.UNSUPPORTED_TYPE, f"{'string' if dtype.kind == 'O' else dtype} is not a GPU type"
            )
        if dtype == np.float16 and not self.capabilities.float16:
            raise NotOnGpu(
                FallbackCause.MISSING_FEATURE, "float16 needs the feature shader-f16, which the adapter lacks"
            )
        if found == "u64" and not self.capabilities.int64:
            raise NotOnGpu(
                FallbackCause.MISSING_FEATURE, "uint64 needs the feature shader-int64, which the adapter lacks"
            )
        return found

    def computed_type(self, dtype: DType) -> str:
        """The WGSL type of values that are computed with."""
        if (found := self.stored_type(dtype)) == WORD_PAIR:
            raise NotOnGpu(
                FallbackCause.MISSING_FEATURE,
                "int64 arithmetic needs the feature shader-int64, which the adapter lacks",
            )
        return found

    def require_float(self, *tensors: Tensor | None) -> None:
        """Sends the node to the CPU unless these tensors hold floats that the device can compute with."""
        for tensor in tensors:
            if tensor is not None and self.stored_type(tensor.dtype) != "f32":
                raise NotOnGpu(FallbackCause.UNSUPPORTED_TYPE, f"its kernel does not take {tensor.dtype}")

    def dispatch(
        self,
        template: str,
        inputs: Mapping[str, Tensor | None],
        outputs: Mapping[str, Tensor | None],
        parameters: Mapping[str, Parameter],
        *,
        threads: int,
        workgroup: int = 256,
        workgroup_bytes: int = 0,
        loop_iterations: int = 0,
        vectors: Collection[str] = (),
        checks_indices: bool = False,
        touches_all: bool = True,
        variant: str = "",
        flops: int = 0,
        moved_bytes: int | None = None,
        **settings: Hashable,
    ) -> None:
        """Runs the template's `run(thread)` on `threads` threads. Tensors given as None are not bound.

        A parameter is `p.NAME` there, and the items of a list are `p.NAME0`, `p.NAME1` and so on. Without
        `touches_all`, each thread counts as moving one element of each tensor. The tensors named in `vectors` are
        read and written four elements at a time, which spares packed outputs their atomic writes. A kernel that
        reads only part of a large tensor gives its own count as `moved_bytes`.
        """
        bound = {name: tensor for name, tensor in {**inputs, **outputs}.items() if tensor is not None}
        slots = tuple(self._slot(name, x, name in outputs, name in vectors) for name, x in bound.items())
        if not threads:
            return
        fields, packed = _pack({**parameters, "threads": threads})
        self._check_limits(bound.values(), checks_indices, loop_iterations, workgroup_bytes, len(packed))
        shader = Shader(
            f"{template}.wgsl",
            slots,
            fields,
            workgroup,
            checks_indices,
            self.capabilities.quirks.inlines_uniforms,
            tuple(settings.items()),
        )
        storages = tuple(tensor.storage for tensor in bound.values())
        moved = 0
        for storage in set(storages):
            elements = storage.size if touches_all else min(storage.size, threads)
            moved += elements * storage.dtype.itemsize
        if moved_bytes is not None:
            moved = moved_bytes
        groups = ceil_div(threads, workgroup)
        self.dispatches.append(Dispatch(shader, storages, packed, groups, variant or template, flops, moved))

    def _slot(self, name: str, tensor: Tensor, writable: bool, vector: bool) -> Slot:
        dtype = tensor.dtype
        packed = shares_words(dtype)
        return Slot(name, dtype.name, self.stored_type(dtype), dtype.itemsize * 8, writable, packed, vector)

    def _check_limits(
        self,
        tensors: Collection[Tensor],
        checks_indices: bool,
        iterations: int,
        workgroup_bytes: int,
        parameter_bytes: int,
    ) -> None:
        limits = self.capabilities
        if (largest := max(tensor.storage.nbytes for tensor in tensors)) > limits.binding_bytes:
            limit = format_bytes(limits.binding_bytes)
            raise NotOnGpu(
                FallbackCause.BINDING_SIZE,
                f"a tensor of {format_bytes(largest)} is above the device's binding limit of {limit}",
            )
        bindings = len(tensors) + 1 if checks_indices else len(tensors)
        if bindings > limits.storage_bindings:
            raise NotOnGpu(
                FallbackCause.DEVICE_LIMIT,
                f"it needs more than the device's {limits.storage_bindings} storage bindings",
            )
        if workgroup_bytes > limits.workgroup_bytes:
            raise NotOnGpu(
                FallbackCause.DEVICE_LIMIT,
                f"it needs {format_bytes(workgroup_bytes)} of workgroup memory, above the device's limit",
            )
        if not limits.quirks.allows_loop(iterations):
            raise NotOnGpu(
                FallbackCause.DEVICE_LIMIT,
                f"each thread would loop {iterations:,} times, and this driver stops at 65,535",
            )
        # The dispatch's index takes one more word.
        if parameter_bytes + 4 > PARAMETER_BYTES:
            raise NotOnGpu(FallbackCause.DEVICE_LIMIT, "its tensors have too many dimensions")


def _is_known(tensor: Tensor) -> bool:
    return tensor.constant is not None or not tensor.size


def _pack(parameters: Mapping[str, Parameter]) -> tuple[tuple[tuple[str, str], ...], bytes]:
    """The fields of the shader's parameter struct, as names with WGSL types, and the struct's bytes."""
    flat: dict[str, float] = {}
    for name, value in parameters.items():
        if isinstance(value, Sequence):
            flat |= {f"{name}{at}": item for at, item in enumerate(value)}
        else:
            flat[name] = value
    types = {name: "f32" if isinstance(value, float) else "i32" for name, value in flat.items()}
    if any(types[name] == "i32" and not -(2**31) <= value < 2**31 for name, value in flat.items()):
        raise NotOnGpu(FallbackCause.DEVICE_LIMIT, "its sizes do not fit 32-bit indices")
    words = (np.float32(value) if types[name] == "f32" else np.int32(value) for name, value in flat.items())
    return tuple(types.items()), b"".join(word.tobytes() for word in words)


def same_type(*tensors: Tensor | None) -> DType:
    """The element type that the tensors must share."""
    dtypes = {tensor.dtype for tensor in tensors if tensor is not None}
    if len(dtypes) != 1:
        raise InvalidNodeError("its inputs must have one type")
    return dtypes.pop()


def broadcast_shape(*tensors: Tensor) -> Sizes:
    return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
