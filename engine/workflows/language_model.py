"""Makes the workload of a generation from a language model and a prompt, and refuses one that cannot run."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from onnxscope.engine.backends.decoding import DecoderGraph, State
from onnxscope.engine.backends.trace import weight_bytes_of
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, given_value
from onnxscope.engine.inputs.generated import rows_picked
from onnxscope.engine.inputs.language.config import LanguageConfig, read_config
from onnxscope.engine.inputs.language.context_length import positions_in_tables
from onnxscope.engine.inputs.language.interface import first_cache_shape, is_batch_or_length, step_arrays
from onnxscope.engine.inputs.language.prompts import Prompt, made_up_prompt, text_prompt
from onnxscope.engine.inputs.sources import read_sources
from onnxscope.engine.inputs.tokenizer import Tokenizer, find_tokenizer, read_tokenizer
from onnxscope.engine.limits import MEMORY
from onnxscope.engine.profile.generation import Workload
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.generation import GenerationPhase, GenerationRequest
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.language import ENCODED_INPUTS
from onnxscope.engine.text.wording import counted, listed
from onnxscope.engine.workflows.language_encoder import ENCODER_MASK, encoder_feeds, handed_to_decoders
from onnxscope.engine.workflows.language_parts import LanguageParts, Part
from onnxscope.engine.workflows.workspace import StepContext


class LanguageModel:
    """The parts that generate together, with their configuration and their tokenizer."""

    def __init__(self, context: StepContext) -> None:
        self.path = Path(context.workspace.info.path).absolute()
        self.config: LanguageConfig = read_config(self.path)
        parts = LanguageParts(context, self.path, self.config)
        self.decoder = parts.decoder
        self.first = parts.first
        self.encoder = parts.encoder
        self.notes = list(parts.notes)
        by_file = {part.file: part.context for part in (self.encoder, self.first, self.decoder) if part}
        self.other_parts = [each for each in by_file.values() if each is not context]

    def part_of(self, phase: GenerationPhase) -> Part:
        if phase == GenerationPhase.ENCODER and self.encoder:
            return self.encoder
        return self.first if phase == GenerationPhase.PREFILL else self.decoder

    @property
    def takes_arrays(self) -> bool:
        """Whether its encoder reads something other than tokens, such as speech."""
        return self.encoder is not None and self.encoder.tensors.tokens is None

    @cached_property
    def tokenizer(self) -> Tokenizer | None:
        """The tokenizer if there is one that works. Made-up tokens need none."""
        if find_tokenizer(self.path) is None:
            self.notes.append("There is no tokenizer.json beside the model, so the tokens have no text.")
            return None
        try:
            return read_tokenizer(self.path)
        except UsageError as error:
            self.notes.append(f"The tokens have no text. {error}")
            return None

    def prompt(self, request: GenerationRequest) -> Prompt:
        """The request's tokens. Behind an encoder of arrays, they go to the decoder after its start token."""
        if request.context is not None:
            self._require_room(request.context, request.tokens)
            return made_up_prompt(request.context, self._vocabulary, request.inputs.seed)
        if not request.has_prompt:
            if not self.takes_arrays:
                raise UsageError("Say what to start from: --prompt TEXT, --chat TEXT or --context N.")
            return Prompt("", ())
        self.tokenizer = read_tokenizer(self.path)
        return text_prompt(request, self.path, self.tokenizer, special_tokens=not self.takes_arrays)

    def decoder_prompt(self, prompt: Prompt) -> tuple[int, ...]:
        """The tokens of the decoder's first step."""
        if self.encoder is None:
            return prompt.ids
        start = self.config.start_tokens
        if not start and not prompt.ignores_end:
            raise UsageError(
                f"{self.decoder.file} needs a start token, and no config.json beside it has a decoder_start_token_id. "
                "Copy that file there from the model's repository."
            )
        if self.takes_arrays and prompt.ids:
            return prompt.ids if prompt.ignores_end else (start[0], *prompt.ids)
        return start or (0,)

    def workload(self, prompt: Prompt, tokens: int, inputs: InputOptions) -> Workload:
        """All that a backend needs to generate so many tokens, once it is sure that they fit."""
        decoder_prompt = self.decoder_prompt(prompt)
        self._check_prompt(prompt)
        self._require_room(len(prompt.ids) or len(decoder_prompt), tokens)
        feeds = encoder_feeds(self.encoder, self.decoder, prompt, inputs, self.notes) if self.encoder else None
        given = {} if self.encoder else self._given_to_decoder(inputs)
        sizes = self._cache_sizes(inputs)
        states = self._states(sizes)
        self._require_fed(given)
        self._require_memory(states, sizes, len(decoder_prompt), tokens)
        first = self.first.context.step.program
        program = self.decoder.context.step.program
        assert self.decoder.tensors.logits is not None
        first_inputs = self.first.tensors.step_inputs
        later_inputs = self.decoder.tensors.step_inputs
        workload = Workload(
            DecoderGraph(program, self.decoder.tensors.logits.name, states, None if first is program else first),
            decoder_prompt,
            tokens,
            frozenset(() if prompt.ignores_end else self.config.end_tokens),
            start_inputs=lambda encoded: self._start_inputs(given | self._from_encoder(encoded, feeds), sizes),
            step_inputs=lambda new, past: step_arrays(later_inputs if past else first_inputs, new, past),
            encoder=(self.encoder.context.step.program, feeds) if self.encoder and feeds else None,
        )
        for new_tokens in ([], [0])[:tokens]:
            workload.inputs_after(new_tokens)  # Frozen shapes are refused here, before any session is opened.
        if not states:
            self.notes.append(f"{self.decoder.file} has no KV cache, so each step reads the whole text again.")
        if not workload.end_tokens and not prompt.ignores_end:
            self.notes.append("No configuration beside the model names an end token, so only the count ends the text.")
        return workload

    # Checks

    @cached_property
    def _vocabulary(self) -> int | None:
        """The number of tokens that the model can read."""
        reader = self.encoder if self.encoder and not self.takes_arrays else self.first
        assert reader.tensors.tokens is not None
        value = next(each for each in reader.context.step.model.graph.inputs if each.name == reader.tensors.tokens.name)
        logits = self.first.tensors.logits
        sizes = [*rows_picked(value, {}), *(logits.shape[-1:] if logits and logits.shape else ())]
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)

    def _check_prompt(self, prompt: Prompt) -> None:
        if not prompt.ids and not self.takes_arrays:
            raise UsageError("The prompt has no tokens. Give some text, or use --context N.")
        highest = max((*prompt.ids, *self.decoder_prompt(prompt)))
        if self._vocabulary and highest >= self._vocabulary:
            raise UsageError(
                f"The prompt has the token {highest:,}, and the model knows only {self._vocabulary:,} tokens. "
                "The tokenizer or the configuration may be another model's."
            )

    def _require_room(self, length: int, tokens: int) -> None:
        """Refuses a prompt of this length, with its new tokens, that passes the model's context."""
        MEMORY.check(length * 64, f"A prompt of {counted(length, 'token')} takes", UsageError)
        if self.encoder and not self.takes_arrays:
            limit = self.config.encoder_context_length
            if limit and length > limit:
                raise UsageError(f"The prompt has {length:,} tokens, and the encoder takes at most {limit:,}.")
            length = len(self.config.start_tokens) or 1
        limits = (self.config.context_length, positions_in_tables(self.decoder.context.original.model))
        limit = min(filter(None, limits), default=None)
        if limit and length + tokens > limit:
            remedy = f"Ask for at most {limit - length:,} with --tokens." if length < limit else "Shorten the prompt."
            raise UsageError(
                f"The prompt's {counted(length, 'token')} and {tokens:,} new ones make {length + tokens:,}, "
                f"and the model's context holds {limit:,}. {remedy}"
            )

    def _require_memory(self, states: tuple[State, ...], sizes: Mapping[str, int], length: int, tokens: int) -> None:
        inputs = {each.name: each for each in self.decoder.tensors.cache_inputs.values()}
        size = weight_bytes_of(self.decoder.context.step.program)
        for state in (state for state in states if not state.is_fixed):
            shape, _ = first_cache_shape(inputs[state.input], sizes)
            elements = math.prod(length + tokens if axis == state.axis else dim for axis, dim in enumerate(shape))
            size += elements * np.dtype(inputs[state.input].dtype).itemsize
        MEMORY.check(size, f"With a KV cache for {length + tokens:,} tokens, the model takes", UsageError)

    def _require_fed(self, given: Mapping[str, Array]) -> None:
        for part in (self.first, self.decoder):
            for name, wanted in part.tensors.other_inputs.items():
                if wanted.name not in given and not (self.encoder and name in (*ENCODED_INPUTS, ENCODER_MASK)):
                    raise UsageError(
                        f"{part.file} has the input '{wanted.name}', which generating does not know. If it is a state, "
                        "rename it to past.0.NAME and its output to present.0.NAME with `onnxscope edit`. "
                        f"If it is the same in every step, give it with --input {wanted.name}=VALUE."
                    )

    # Inputs

    def _cache_sizes(self, inputs: InputOptions) -> dict[str, int]:
        """The given sizes that a cache may take. With a given length, it would start with zeros in it."""
        sizes = {name: size for name, size in inputs.dims.items() if not is_batch_or_length(name)}
        given = [*(name for name in inputs.dims if name not in sizes), *inputs.shapes]
        if self.encoder is None and given:
            self.notes.append(f"Generating decides the batch and the lengths, so it ignored those of {listed(given)}.")
        return sizes

    def _states(self, sizes: Mapping[str, int]) -> tuple[State, ...]:
        later = self.decoder.tensors.cache_outputs
        first = self.first.tensors.cache_outputs
        encoded = self.encoder.tensors.cache_outputs if self.encoder else {}
        states = []
        for slot, wanted in self.decoder.tensors.cache_inputs.items():
            is_cross_attention = _is_cross_attention(slot)
            output = first.get(slot) if is_cross_attention else later.get(slot)
            if output is None and slot in encoded:
                continue
            if output is None:
                raise UsageError(
                    f"{self.decoder.file} has the state input '{wanted.name}', and no output 'present{slot}' "
                    "to take it from. A split decoder needs decoder_model.onnx beside it."
                )
            if slot not in first or first[slot].name != output.name:
                raise UsageError(f"{self.first.file} lacks the output '{output.name}', which later steps need.")
            _, axis = first_cache_shape(wanted, sizes)
            states.append(State(wanted.name, output.name, None if is_cross_attention else axis, is_cross_attention))
        return tuple(states)

    def _given_to_decoder(self, inputs: InputOptions) -> dict[str, Array]:
        others = {each.name: each for each in self.decoder.tensors.other_inputs.values()}
        given = {}
        for name, (value, _) in read_sources(inputs, self.decoder.context.step.model).items():
            if name not in others:
                raise UsageError(f"Generating makes the input '{name}' itself, so --input cannot give it.")
            given[name] = given_value(others[name], value)
        return given

    def _from_encoder(self, encoded: Mapping[str, Array], feeds: Feeds | None) -> dict[str, Array]:
        if self.encoder is None or feeds is None:
            return {}
        return handed_to_decoders(self.encoder, feeds, encoded, (self.first, self.decoder))

    def _start_inputs(self, constants: Mapping[str, Array], given_sizes: Mapping[str, int]) -> dict[str, Array]:
        """The constant inputs, and empty states. A dimension that both name has the same size in both."""
        sizes = dict(given_sizes)
        for wanted in self.first.tensors.other_inputs.values():
            pairs = zip(wanted.shape or (), constants[wanted.name].shape, strict=False)
            sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        arrays = dict(constants)
        for slot, wanted in self.decoder.tensors.cache_inputs.items():
            shape, _ = first_cache_shape(wanted, sizes if _is_cross_attention(slot) else given_sizes)
            arrays.setdefault(wanted.name, np.zeros(shape, wanted.dtype))
        return arrays


def _is_cross_attention(slot: str) -> bool:
    return "encoder" in slot or "cross" in slot
