"""The kernel behind every element-wise operator, and behind chains of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxscope.engine.gpu.builder import Builder, Parameter, broadcast_shape, kernel
from onnxscope.engine.gpu.tensors import FLOAT32, Storage, Tensor, broadcast_strides, merge_axes
from onnxscope.engine.graph.values import ENGINE_DOMAIN, DType
from onnxscope.engine.ops.fused import run_chain


@dataclass(frozen=True)
class _Step:
    expression: str
    operands: Mapping[str, Tensor]
    parameters: Mapping[str, Parameter]
    result: Tensor


def map_elements(
    k: Builder, expression: str, dtype: DType, operands: Mapping[str, Tensor], **parameters: Parameter
) -> Tensor:
    """`expression` is WGSL over the operands' names, the flat position `i` and the parameters as `p.NAME`."""
    step = _Step(expression, operands, parameters, k.new(broadcast_shape(*operands.values()), dtype))
    if k.chain is None:
        _dispatch(k, [step])
    else:
        k.chain.append(step)
    return step.result


@kernel("Elementwise", domain=ENGINE_DOMAIN)
def elementwise(k: Builder, *operands: Tensor, steps: list[str]) -> Tensor:
    chain: list[_Step] = []
    k.chain = chain
    result: Tensor = run_chain(k.apply, operands, steps)
    k.chain = None
    if chain:
        _dispatch(k, chain)
    return result


def _dispatch(k: Builder, steps: Sequence[_Step]) -> None:
    result = steps[-1].result
    inputs: dict[str, Tensor] = {}
    names: dict[tuple[Storage, tuple[int, ...]] | Storage, str] = {}
    parameters: dict[str, Parameter] = {}
    lines = []
    for number, step in enumerate(steps):
        for x in step.operands.values():
            if x.storage not in names and (x.storage, x.shape) not in names:
                names[x.storage, x.shape] = f"x{len(inputs)}"
                inputs[f"x{len(inputs)}"] = x
        bindings = tuple((name, names.get(x.storage) or names[x.storage, x.shape]) for name, x in step.operands.items())
        parameters |= {f"s{number}_{name}": value for name, value in step.parameters.items()}
        expression = re.sub(r"\bp\.", f"p.s{number}_", step.expression)
        lines.append((bindings, expression, k.stored_type(step.result.dtype), step.result.dtype.name))
        names[step.result.storage] = f"v{number}"

    access = {
        name: "dense" if x.size == result.size else "scalar" if x.size == 1 else "strided" for name, x in inputs.items()
    }
    strided = [name for name in inputs if access[name] == "strided"]
    sizes, strides = merge_axes(result.shape, [broadcast_strides(inputs[n].shape, result.shape) for n in strided])
    if strided:
        parameters |= {"size": sizes} | {f"{name}_stride": each for name, each in zip(strided, strides, strict=True)}
    plain = all(x.dtype == FLOAT32 for x in (result, *(x for name, x in inputs.items() if access[name] == "dense")))
    usable = (
        ["vectors", "scalars"][:: -1 if k.capabilities.software else 1]
        if plain and result.size % 4 == 0
        else ["scalars"]
    )
    vectors = k.choose("map", (result.size, len(steps), *access.values()), usable) == "vectors"
    k.dispatch(
        "map",
        inputs,
        {"y": result},
        parameters,
        threads=result.size // 4 if vectors else result.size,
        vectors=("y", *(name for name in inputs if access[name] == "dense")) if vectors else (),
        variant="element-wise" + f", {len(steps)} steps" * (len(steps) > 1) + ", vectors" * vectors,
        steps=tuple(lines),
        rounds_to_f16=any(step.result.dtype == "float16" for step in steps),
        operands=tuple(access.items()),
        rank=len(sizes) if strided else 0,
    )
