"""The kernel behind every element-wise operator, and behind chains of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxscope.engine.gpu.builder import Builder, Parameter, broadcast_shape, kernel
from onnxscope.engine.gpu.tensors import Storage, Tensor, broadcast_strides, ceil_div, merge_axes, shares_words
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.common import Sizes
from onnxscope.engine.ops.fused.elementwise import run_chain


@dataclass(frozen=True)
class _Link:
    """One expression in a chain that shares a dispatch."""

    expression: str
    operands: Mapping[str, Tensor]
    parameters: Mapping[str, Parameter]
    result: Tensor


def map_elements(
    k: Builder, expression: str, dtype: DType, operands: Mapping[str, Tensor], **parameters: Parameter
) -> Tensor:
    """Computes an expression for each element of the operands, which broadcast.

    `expression` is WGSL over the operands' names, the flat position `i` and the parameters as `p.NAME`.
    """
    link = _Link(expression, operands, parameters, k.new(broadcast_shape(*operands.values()), dtype))
    if k.chain is None:
        _dispatch(k, [link])
    else:
        k.chain.append(link)
    return link.result


@kernel("Elementwise", domain=ENGINE_DOMAIN)
def elementwise(k: Builder, *operands: Tensor, steps: list[str]) -> Tensor:
    """Runs a fused chain of element-wise operators in one dispatch."""
    chain: list[_Link] = []
    k.chain = chain
    result: Tensor = run_chain(k.apply, operands, steps)
    k.chain = None
    if chain:
        _dispatch(k, chain)
    return result


class _Chain:
    """Links joined into one shader, whose inputs are x0, x1, … and whose intermediate values are v0, v1, …"""

    def __init__(self, k: Builder, links: Sequence[_Link]) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.parameters: dict[str, Parameter] = {}
        # For each link: its operands' names in the shader, its expression, and its result's WGSL type and dtype.
        self.lines: list[tuple[tuple[tuple[str, str], ...], str, str, str]] = []
        self._computed: dict[Storage, str] = {}
        self._bound: dict[tuple[Storage, Sizes], str] = {}
        for number, link in enumerate(links):
            bindings = tuple((name, self._name_of(x)) for name, x in link.operands.items())
            self.parameters |= {f"s{number}_{name}": value for name, value in link.parameters.items()}
            expression = re.sub(r"\bp\.", f"p.s{number}_", link.expression)
            self.lines.append((bindings, expression, k.stored_type(link.result.dtype), link.result.dtype.name))
            self._computed[link.result.storage] = f"v{number}"

    def _name_of(self, x: Tensor) -> str:
        if x.storage in self._computed:
            return self._computed[x.storage]
        name = self._bound.setdefault((x.storage, x.shape), f"x{len(self._bound)}")
        self.inputs.setdefault(name, x)
        return name


def _dispatch(k: Builder, links: Sequence[_Link]) -> None:
    result = links[-1].result
    chain = _Chain(k, links)
    access = {name: _access(x, result) for name, x in chain.inputs.items()}
    vectors = [name for name in access if access[name] == "dense" and _fits_vectors(chain.inputs[name])]
    strided = [name for name in access if access[name] == "strided"]

    parameters = dict(chain.parameters)
    sizes, strides = merge_axes(
        result.shape, [broadcast_strides(chain.inputs[name].shape, result.shape) for name in strided]
    )
    if strided:
        parameters["size"] = sizes
        parameters |= {f"{name}_stride": each for name, each in zip(strided, strides, strict=True)}

    usable = _variants(k, result)
    in_vectors = k.choose("map", (result.size, len(links), *access.values()), usable) == "vectors"
    variant = "element-wise"
    if len(links) > 1:
        variant += f", {len(links)} steps"
    if in_vectors:
        variant += ", vectors"
        parameters["last"] = result.size - 1
    k.dispatch(
        "map",
        chain.inputs,
        {"y": result},
        parameters,
        threads=ceil_div(result.size, 4) if in_vectors else result.size,
        vectors=("y", *vectors) if in_vectors else (),
        variant=variant,
        steps=tuple(chain.lines),
        operands=tuple(access.items()),
        rank=len(sizes) if strided else 0,
    )


def _access(x: Tensor, result: Tensor) -> str:
    """How `map.wgsl` finds the element of x that belongs to one of the result."""
    if x.size == result.size:
        return "dense"
    return "scalar" if x.size == 1 else "strided"


def _fits_vectors(x: Tensor) -> bool:
    """Whether x is padded to a whole number of four-element vectors, which is so if they take at most 16 bytes."""
    return x.dtype.itemsize <= 4


def _variants(k: Builder, result: Tensor) -> list[str]:
    """Whether a thread can take four elements or only one, with the default first."""
    if not _fits_vectors(result):
        return ["scalars"]
    if shares_words(result.dtype):
        # A thread then writes whole words, and needs no atomic operation.
        return ["vectors"]
    return ["scalars", "vectors"] if k.capabilities.software else ["vectors", "scalars"]
