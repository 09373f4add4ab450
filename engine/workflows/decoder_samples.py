"""Makes a decoder's samples from its encoder's: it decodes each clip or line, and keeps the inputs of a few steps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from onnxscope.engine.backends.decoding import HostDecoder
from onnxscope.engine.graph.values import Array
from onnxscope.engine.inputs.feeds import make_feeds
from onnxscope.engine.inputs.language.prompts import Prompt
from onnxscope.engine.inputs.samples import Entry, Sample, Samples
from onnxscope.engine.inputs.text_samples import MAX_TOKENS
from onnxscope.engine.inputs.tokenizer import read_tokenizer
from onnxscope.engine.profile.generation import Workload
from onnxscope.engine.quantize.target import host_backend
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.workflows.language_model import LanguageModel
from onnxscope.engine.workflows.workspace import StepContext

_Item = TypeVar("_Item")

_MAX_NEW_TOKENS = 64
_MAX_KEPT_STEPS = 6


class DecoderSamples(Samples):
    """Samples for the open file, which is a decoder or one half of it. Each entry is an input of the encoder."""

    max_per_entry = _MAX_KEPT_STEPS

    def __init__(self, context: StepContext, entries: Sequence[Entry], options: InputOptions) -> None:
        super().__init__(entries)
        self._step = context.step
        self._options = options
        self._model = LanguageModel(context)
        encoder = self._model.encoder
        assert encoder is not None
        is_text = entries[0].line is not None
        if is_text == self._model.takes_arrays:
            given, wanted = ("text", "a folder of audio files") if is_text else ("audio", "a .txt file of lines")
            raise UsageError(f"{entries[0].path} is {given}, which {encoder.file} does not take. Give {wanted}.")
        self._tokenizer = read_tokenizer(self._model.path) if is_text else None
        self._backend = host_backend()
        self._encoder = self._backend.open(encoder.context.step.program)
        self._decoder: HostDecoder | None = None

    def samples_of(self, entry: Entry) -> list[Sample]:
        """Steps from all over the entry's text, with the first. The middle one leads, as it is typical to time."""
        steps = _evenly_spaced(self._steps(self._workload(entry)), _MAX_KEPT_STEPS)
        middle = len(steps) // 2
        options = InputOptions(seed=self._options.seed)
        return [
            (f"{entry.name}, token {number}", make_feeds(self._step.model, options, arrays))
            for number, arrays in (*steps[middle:], *steps[:middle])
        ]

    def _workload(self, entry: Entry) -> Workload:
        config = self._model.config
        prompt = Prompt("", ())
        options = self._options
        if self._tokenizer is not None and entry.line is not None:
            longest = min(config.encoder_context_length or MAX_TOKENS, MAX_TOKENS)
            prompt = Prompt(entry.line, self._tokenizer.encode(entry.line, max_length=longest).ids)
        else:
            options = replace(options, sources=(*options.sources, str(entry.path)))
        room = config.context_length - len(config.start_tokens) if config.context_length else _MAX_NEW_TOKENS
        return self._model.workload(prompt, min(room, _MAX_NEW_TOKENS), options)

    def _steps(self, workload: Workload) -> Iterator[tuple[int, dict[str, Array]]]:
        """Decodes greedily, and yields the number and the inputs of each step that the open file runs."""
        assert workload.encoder is not None
        encoder, feeds = workload.encoder
        encoded = dict(zip(encoder.outputs, self._encoder.run(feeds.values, feeds.seed), strict=True))
        decoder = self._decoder = self._decoder or HostDecoder(workload.graph, self._backend.open)
        decoder.start(workload.start_inputs(encoded), len(workload.prompt) + workload.max_tokens)
        tokens: list[int] = []
        for number in range(1, workload.max_tokens + 1):
            inputs = workload.inputs_after(tokens)
            program, arguments = decoder.next_run(inputs)
            if program is self._step.program:
                yield number, dict(zip(program.inputs, arguments, strict=True))
            tokens.append(decoder.step(inputs).token)
            if tokens[-1] in workload.end_tokens:
                return


def _evenly_spaced(items: Iterable[_Item], most: int) -> list[_Item]:
    """The first item and others at even intervals. It never holds many, as each step has a cache of its own."""
    kept: list[_Item] = []
    interval = 1
    for index, item in enumerate(items):
        if index % interval == 0:
            kept.append(item)
        if len(kept) > most:
            kept = kept[::2]
            interval *= 2
    return kept
