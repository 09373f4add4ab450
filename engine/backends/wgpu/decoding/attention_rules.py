"""The attention operators that read a KV cache, in terms of the rules for its parts. There is one query."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnxscope.engine.backends.wgpu.decoding.cache_rules import CacheRules, Operands, unknown_use
from onnxscope.engine.backends.wgpu.decoding.step_builder import Operand, part_of
from onnxscope.engine.backends.wgpu.decoding.values import (
    Fixed,
    Growing,
    OnHost,
    Past,
    PerKey,
    Present,
    StateMustLeave,
    StepValue,
    known_array,
)
from onnxscope.engine.graph.values import ENGINE_DOMAIN
from onnxscope.engine.ops.program import Call
from onnxscope.engine.ops.registry import MICROSOFT_DOMAIN


def apply_rules(rules: CacheRules, call: Call, operands: Operands) -> Sequence[StepValue]:
    """The results of a call that reads the cache, or something as long as it."""
    rule = _RULES.get((call.domain, call.op))
    results = [rules.apply(call, operands)] if rule is None else rule(_Node(rules, call), operands)
    if any(call.outputs[len(results) :]):
        raise unknown_use(call)
    return results


class _Node:
    """One attention node, whose work is done by several calls."""

    def __init__(self, rules: CacheRules, call: Call) -> None:
        self.rules = rules
        self.builder = rules.builder
        self.call = call
        self.attributes = call.attributes

    def apply(self, op: str, *operands: StepValue | None, **attributes: Any) -> Any:
        call = part_of(self.call, op, len(operands), **attributes)
        if any(isinstance(each, Growing) for each in operands):
            return self.rules.apply(call, operands)
        return self.builder.on_device(call, [self.plain(each) for each in operands])[0]

    def reshape(self, x: StepValue, *shape: int) -> Any:
        return self.apply("Reshape", x, self.builder.constant(np.array(shape, np.int64)))

    def plain(self, value: StepValue | None) -> Operand:
        """A value that must not grow with the cache."""
        if isinstance(value, Growing):
            raise unknown_use(self.call)
        return value

    def required(self, value: Any, *kinds: type) -> Any:
        if not isinstance(value, kinds):
            raise unknown_use(self.call)
        return value

    def tensor(self, value: StepValue | None) -> Fixed:
        return self.builder.to_device(self.required(value, Fixed, OnHost))

    def masked(self, scores: PerKey, mask: StepValue | None, mode: str, fill: float) -> Any:
        """The scores with a mask added, or with those that it does not "keep", or does "drop", filled."""
        if mask is None:
            return scores
        if mode == "add":
            return self.apply("Add", scores, mask)
        filler = self.builder.constant(np.array(fill, scores.scores.symbol.dtype))
        return (
            self.apply("Where", mask, scores, filler) if mode == "keep" else self.apply("Where", mask, filler, scores)
        )

    def attend(self, q: Fixed, keys: Present, values: Present, mask: StepValue | None, zeroed_rows: str) -> Any:
        """Attention over [1, key heads, keys, size]. The query and the result are [1, heads, 1, size] or packed."""
        if len(keys.shape) != 4 or keys.shape[0] != 1 or q.symbol.shape[-2] != 1:
            raise unknown_use(self.call)
        _, key_heads, _, size = keys.shape
        grouped = self.reshape(q, 1, key_heads, -1, size)
        scale = self.attributes.get("scale") or 1 / math.sqrt(size)
        transposed = self.apply("Transpose", keys, perm=[0, 1, 3, 2])
        found = self.rules.scores(self.call, grouped, transposed, scale, self.attributes.get("softcap", 0.0))
        scores = self.reshape(self.required(found, PerKey), 1, q.symbol.size // size, 1, -1)
        if mask is not None:
            # A shorter mask would hide keys, and not broadcast.
            array = self.required(mask, OnHost).array
            if array.shape[-1:] != scores.shape[-1:]:
                raise unknown_use(self.call)
            scores = self.masked(scores, mask, "keep" if array.dtype == np.bool_ else "add", -math.inf)
        scores = self.reshape(scores, 1, key_heads, grouped.symbol.shape[2], -1)
        result = self.required(self.rules.weighted_values(self.call, scores, values, zeroed_rows), Fixed)
        return self.reshape(result, *q.symbol.shape[:-1], -1)

    def appended(self, past: StepValue | None, new: StepValue | None) -> Present:
        return self.rules.append(self.call, self.required(past, Past), self.tensor(new))


def _group_query_attention(node: _Node, operands: Operands) -> Sequence[StepValue]:
    """Its kernel works in place, provided that the lengths which the graph computes are the cache's own."""
    past_key = node.required(operands[3], Past)
    past_value = node.required(operands[4], Past)
    builder = node.builder
    for given, missing_keys in ((operands[5], 1), (operands[6], 0)):

        def holds(array: Any, keys: int, missing_keys: int = missing_keys) -> bool:
            return bool(array.size == 1 and array.item() + missing_keys == keys)

        array = known_array(given)
        if array is None or not holds(array, builder.keys):
            raise StateMustLeave(f"the lengths that {node.call.describe()} is given are not those of the cache")
        builder.assume(node.required(given, Fixed, OnHost), ("keys less", missing_keys), holds)
    placed = [node.plain(each) for each in (*operands[:3], past_key.cache, past_value.cache, *operands[5:])]
    if len(placed) > 10 and placed[10] is not None:
        bias = node.required(placed[10], OnHost)
        if bias.array.shape[-1:] != (builder.keys,):
            raise unknown_use(node.call)
        placed[10] = builder.to_device(bias, is_per_key=True)
    if len(node.call.outputs) != 3:
        raise unknown_use(node.call)
    result, keys, values = builder.on_device(node.call, placed, must_stay=True)
    return result, node.rules.present(node.call, past_key, keys), node.rules.present(node.call, past_value, values)


def _fused_attention(node: _Node, operands: Operands) -> Sequence[StepValue]:
    attributes = node.attributes
    q, keys, values = (
        node.apply("Transpose", operand, perm=attributes[f"{name}_perm"])
        for name, operand in zip("qkv", operands, strict=False)
    )
    found = node.rules.scores(node.call, node.tensor(q), node.required(keys, Present), attributes["scale"])
    mask = operands[3] if len(operands) > 3 else None
    mode = attributes.get("masking", "add")
    scores = node.masked(node.required(found, PerKey), mask, mode, attributes.get("fill", 0.0))
    zeroed_rows = "all" if attributes.get("nan_to_zero") else "none"
    result = node.rules.weighted_values(node.call, scores, node.required(values, Present), zeroed_rows)
    return [node.apply("Transpose", node.required(result, Fixed), perm=attributes["perm"])]


def _standard_attention(node: _Node, operands: Operands) -> Sequence[StepValue]:
    q, keys, values, mask, past_key, past_value, key_lengths = (*operands, None, None, None, None)[:7]
    has_window = any(node.attributes.get(side, -1) >= 0 for side in ("left_window_size", "right_window_size"))
    # Without a past of its own, a causal node puts its query at the first key.
    if key_lengths is not None or has_window or (past_key is None and node.attributes.get("is_causal")):
        raise unknown_use(node.call)
    if past_key is not None:
        keys = node.appended(past_key, keys)
        values = node.appended(past_value, values)
    is_hiding = mask is not None or node.attributes.get("is_causal")
    caches = node.required(keys, Present), node.required(values, Present)
    return node.attend(node.tensor(q), *caches, mask, "empty" if is_hiding else "none"), *caches


def _multi_head_attention(node: _Node, operands: Operands) -> Sequence[StepValue]:
    if len(operands) != 8 or operands[3] is not None or operands[4] is not None:
        raise unknown_use(node.call)
    q, new_keys, new_values, _, _, bias, past_key, past_value = operands
    keys = node.appended(past_key, new_keys)
    values = node.appended(past_value, new_values)
    return node.attend(node.tensor(q), keys, values, bias, "none"), keys, values


_RULES: dict[tuple[str, str], Callable[[_Node, Operands], Sequence[StepValue]]] = {
    (MICROSOFT_DOMAIN, "GroupQueryAttention"): _group_query_attention,
    (MICROSOFT_DOMAIN, "MultiHeadAttention"): _multi_head_attention,
    (ENGINE_DOMAIN, "FusedAttention"): _fused_attention,
    ("", "Attention"): _standard_attention,
}
