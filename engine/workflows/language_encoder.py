"""Makes the inputs of a language model's encoder, and hands its outputs to the decoder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import Feeds, conform, make_feeds
from onnxscope.engine.inputs.language.interface import Role, step_arrays
from onnxscope.engine.inputs.language.prompts import Prompt
from onnxscope.engine.inputs.language.spectrogram import whisper_features
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import AUDIO_SUFFIXES, InputOptions
from onnxscope.engine.text.wording import listed
from onnxscope.engine.workflows.language_parts import Part

ENCODER_MASK = "encoder_attention_mask"


def encoder_feeds(encoder: Part, decoder: Part, prompt: Prompt, inputs: InputOptions, notes: list[str]) -> Feeds:
    """Makes the encoder's inputs from the prompt and the given files. `notes` gains a line if one is made up."""
    tensors = encoder.tensors
    arrays: dict[str, Array] = {}
    if tensors.tokens is not None:
        arrays = step_arrays(tensors.step_inputs, prompt.ids, 0)
    for source in inputs.sources:
        if features := _speech_features(encoder, source):
            arrays |= features
            inputs = replace(inputs, sources=tuple(each for each in inputs.sources if each != source))
    named = {dim for each in tensors.inputs.values() for dim in each.shape or ()}
    of_decoder = {dim for each in decoder.tensors.inputs.values() for dim in each.shape or ()} - named
    dims = {name: size for name, size in inputs.dims.items() if name not in of_decoder}
    feeds = make_feeds(encoder.context.step.model, replace(inputs, dims=dims), arrays)
    masks = {each.name for each, role in tensors.step_inputs if role == Role.MASK}
    if missing := [info.name for info in feeds.infos if info.generated and info.name not in masks]:
        if not prompt.ignores_end:
            raise UsageError(
                f"The encoder takes {listed(missing)}. Give that with --input, or use --context 1 to make it up."
            )
        notes.append(f"The encoder's {listed(missing)} was made up.")
    if any(info.shape[:1] not in ((), (1,)) for info in feeds.infos if len(info.shape) > 1):
        raise UsageError("Generating takes a batch of one, and the encoder's input holds several.")
    return feeds


def _speech_features(encoder: Part, source: str) -> dict[str, Array]:
    """The encoder's input, if this source is audio and the folder says how to make features of it."""
    takers = list(encoder.tensors.other_inputs.values())
    if len(takers) != 1 or not source.lower().endswith(AUDIO_SUFFIXES):
        return {}
    path = Path(os.path.expanduser(source.removeprefix(f"{takers[0].name}=")))
    features = whisper_features(path, encoder.path)
    return {} if features is None else {takers[0].name: features}


def handed_to_decoders(
    encoder: Part, feeds: Feeds, encoded: Mapping[str, Array], decoders: Sequence[Part]
) -> dict[str, Array]:
    """The decoders' inputs that come from the encoder, which made `encoded` of `feeds`."""
    outputs = encoder.tensors
    hidden = encoded[outputs.outputs.get("last_hidden_state", next(iter(outputs.outputs.values()))).name]
    mask = np.ones(hidden.shape[:2], np.int64)
    for info, value in zip(feeds.infos, feeds.values, strict=True):
        if info.name == "attention_mask" and info.shape == mask.shape:
            mask = value
    arrays = {}
    for tensors in (decoder.tensors for decoder in decoders):
        for name, wanted in tensors.other_inputs.items():
            arrays[wanted.name] = conform(wanted, mask if name == ENCODER_MASK else hidden)
        for slot, wanted in tensors.cache_inputs.items():
            if slot in outputs.cache_outputs:
                arrays[wanted.name] = conform(wanted, encoded[outputs.cache_outputs[slot].name])
    return arrays
