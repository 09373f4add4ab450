"""Works out what a decoder's inputs and outputs mean, from their names, and makes each step's inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from onnxscope.engine.graph.summary import declared
from onnxscope.engine.graph.value_types import DeclaredValue
from onnxscope.engine.graph.values import Array, name_of
from onnxscope.engine.inputs.cache_sizes import with_cache_sizes
from onnxscope.engine.inputs.language.config import LanguageConfig
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UnsupportedError, UsageError
from onnxscope.engine.records.language import cache_slot
from onnxscope.engine.text.wording import format_shape, listed


class Role(Enum):
    """What an input that changes with each step holds."""

    TOKENS = auto()
    MASK = auto()
    POSITIONS = auto()
    TOKEN_TYPES = auto()
    USES_CACHE = auto()
    PAST_LENGTH = auto()
    TOTAL_LENGTH = auto()
    LOGITS_TO_KEEP = auto()


_ROLES = {
    "input_ids": Role.TOKENS,
    "decoder_input_ids": Role.TOKENS,
    "attention_mask": Role.MASK,
    "decoder_attention_mask": Role.MASK,
    "position_ids": Role.POSITIONS,
    "cache_position": Role.POSITIONS,
    "token_type_ids": Role.TOKEN_TYPES,
    "use_cache_branch": Role.USES_CACHE,
    "past_sequence_length": Role.PAST_LENGTH,
    "total_sequence_length": Role.TOTAL_LENGTH,
    "num_logits_to_keep": Role.LOGITS_TO_KEEP,
    "logits_to_keep": Role.LOGITS_TO_KEEP,
}


@dataclass(frozen=True)
class Tensors:
    """A step's inputs and outputs, each under the name that exporters commonly give it."""

    inputs: Mapping[str, DeclaredValue]
    outputs: Mapping[str, DeclaredValue]

    @staticmethod
    def of(step: Step, config: LanguageConfig) -> "Tensors":
        """One that an edit has given an unknown name goes by the name that it had."""
        graph = step.model.graph
        inputs = {name_of(value): with_cache_sizes(value) for value in graph.inputs}
        outputs = {name_of(value): declared(value) for value in graph.outputs}
        while (edit := step.reference.edit) is not None:
            inputs = {name if _is_known(name) else edit.interface.of_input(name).name: x for name, x in inputs.items()}
            outputs = {
                name if _is_known(name) else edit.interface.of_output(name).name: x for name, x in outputs.items()
            }
            step = edit.before
        return Tensors(
            {_common_name(name, config): each for name, each in inputs.items()},
            {_common_name(name, config): each for name, each in outputs.items()},
        )

    @property
    def cache_inputs(self) -> dict[str, DeclaredValue]:
        """By slot."""
        return {slot: each for name, each in self.inputs.items() if (slot := cache_slot(name))}

    @property
    def cache_outputs(self) -> dict[str, DeclaredValue]:
        """By slot."""
        return {slot: each for name, each in self.outputs.items() if (slot := cache_slot(name))}

    @property
    def step_inputs(self) -> list[tuple[DeclaredValue, Role]]:
        return [(each, _ROLES[name]) for name, each in self.inputs.items() if name in _ROLES]

    @property
    def other_inputs(self) -> dict[str, DeclaredValue]:
        """Those that are neither made anew for each step nor part of the cache."""
        return {name: each for name, each in self.inputs.items() if name not in _ROLES and not cache_slot(name)}

    @property
    def tokens(self) -> DeclaredValue | None:
        return next((each for each, role in self.step_inputs if role == Role.TOKENS), None)

    @property
    def logits(self) -> DeclaredValue | None:
        return self.outputs.get("logits")

    def require_decoder(self, file: str) -> None:
        """Refuses a model that cannot be given tokens, or gives no logits."""
        if self.tokens is None and "inputs_embeds" in self.inputs:
            raise UnsupportedError(
                f"{file} takes embeddings in place of tokens, which generating does not support. "
                "Export it with its embedding table."
            )
        if self.tokens is None or self.logits is None:
            lacks_tokens = self.tokens is None
            side = "input" if lacks_tokens else "output"
            name = "input_ids" if lacks_tokens else "logits"
            present = self.inputs if lacks_tokens else self.outputs
            raise UsageError(
                f"{file} is no language model's decoder: it has no {side} '{name}', only {listed(list(present))}. "
                f"If one of them is that, rename it with `onnxscope edit --rename OLD={name}`."
            )
        if not self.cache_inputs and self.logits.shape is not None and len(self.logits.shape) != 3:
            raise UsageError(
                f"{file} is no language model's decoder: its logits are {format_shape(self.logits.shape)}, "
                "not batch × tokens × vocabulary."
            )


def is_step_input(name: str, config: LanguageConfig) -> bool:
    """Whether generating makes this input from the tokens."""
    return _common_name(name, config) in _ROLES


def _is_known(name: str) -> bool:
    return name in _ROLES or name == "logits" or cache_slot(name) is not None


def _common_name(name: str, config: LanguageConfig) -> str:
    """Translates a name by onnxruntime-genai's table, where "past_key_names" may stand for "cache.%d.k"."""
    if _is_known(name):
        return name
    for key, pattern in config.tensor_names.items():
        if pattern == name:
            return key
        before, layer, after = pattern.partition("%d")
        if layer and (found := re.fullmatch(rf"{re.escape(before)}(\d+){re.escape(after)}", name)):
            return f"{key}.{found[1]}"
    return name


def step_arrays(inputs: Sequence[tuple[DeclaredValue, Role]], tokens: Sequence[int], past: int) -> dict[str, Array]:
    """The inputs of the step that runs these tokens, after `past` others that are in the cache."""
    total = past + len(tokens)
    arrays = {}
    for wanted, role in inputs:
        values: Array
        match role:
            case Role.TOKENS:
                values = np.array(tokens)
            case Role.MASK:
                values = np.ones(total, wanted.dtype)
            case Role.POSITIONS:
                values = np.arange(past, total)
            case Role.TOKEN_TYPES:
                values = np.zeros(len(tokens))
            case Role.USES_CACHE:
                values = np.array(past > 0)
            case Role.PAST_LENGTH:
                values = np.array(past)
            case Role.TOTAL_LENGTH:
                values = np.array(total)
            case Role.LOGITS_TO_KEEP:
                values = np.array(1)
        arrays[wanted.name] = _in_declared_shape(values, wanted)
    return arrays


def _in_declared_shape(values: Array, wanted: DeclaredValue) -> Array:
    """Adds the leading axes. Some models take the same positions three times, for time, height and width."""
    declared_sizes = (None,) * (values.ndim + 1) if wanted.shape is None else wanted.shape
    sizes = [dim if isinstance(dim, int) and dim > 0 else 1 for dim in declared_sizes]
    if values.ndim:
        is_fixed = not sizes or (isinstance(declared_sizes[-1], int) and declared_sizes[-1] not in (0, len(values)))
        if is_fixed or math.prod(sizes[-2:-1]) != 1:
            raise UsageError(
                f"The input '{wanted.name}' takes {format_shape(wanted.shape)}, and this step needs 1×{len(values)}. "
                "Generating needs a batch of one and a dynamic length, so it does not work on frozen shapes."
            )
        sizes[-1] = len(values)
    return np.broadcast_to(values, sizes).astype(wanted.dtype, order="C")


def is_batch_or_length(dimension: str) -> bool:
    """Whether generating decides a dimension's size itself, to judge by its name."""
    label = dimension.lower()
    return "head" not in label and re.search("batch|past|seq|len", label) is not None


def first_cache_shape(wanted: DeclaredValue, sizes: Mapping[str, int]) -> tuple[tuple[int, ...], int | None]:
    """The shape of a cache input before the first step, and the axis that grows. `sizes` has dimensions by name."""
    if wanted.shape is None or wanted.dtype is None:
        raise UsageError(f"The state input '{wanted.name}' has no declared shape and type, so it cannot be started.")
    shape = []
    open_axes = []
    for axis, dim in enumerate(wanted.shape):
        label = dim.lower() if isinstance(dim, str) else ""
        if isinstance(dim, int):
            shape.append(dim)
        elif dim and dim in sizes:
            shape.append(sizes[dim])
        elif ("batch" in label or axis == 0) and not re.search("head|past|len", label):
            shape.append(1)
        else:
            shape.append(0)
            open_axes.append(axis)
    if len(open_axes) > 1:
        names = [str(wanted.shape[axis] or f"axis {axis}") for axis in open_axes]
        raise UsageError(
            f"The state input '{wanted.name}' takes {format_shape(wanted.shape)}. Of {listed(names)}, only one can be "
            "its length. Give the others with --dim NAME=SIZE."
        )
    return tuple(shape), next(iter(open_axes), None)
