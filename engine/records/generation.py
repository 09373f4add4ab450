"""What a language model is asked to generate, and what that took."""

from dataclasses import dataclass, field
from enum import StrEnum

from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions
from onnxscope.engine.records.measuring import MeasureOptions
from onnxscope.engine.records.profile import Latency, MemoryMethod, Profile

DEFAULT_TOKENS = 64
# These runs repeat the prompt, to time the first token. The generation itself is their warm-up.
GENERATION_DEFAULTS = MeasureOptions(warmup=0, seconds=2.0)


class GenerationPhase(StrEnum):
    """A part of a generation that has a profile of its own."""

    ENCODER = "encoder"
    PREFILL = "prefill"
    DECODE = "decode"


@dataclass(frozen=True, kw_only=True)
class GenerationRequest:
    """A prompt in one of three forms, and how many tokens may follow. A model that takes arrays needs no prompt."""

    prompt: str | None = None  # tokenized as it is
    chat: str | None = None  # a user's message, for the model's chat template
    context: int | None = None  # this many made-up tokens, after which the end token is ignored
    tokens: int = DEFAULT_TOKENS
    inputs: InputOptions = field(default_factory=InputOptions)  # the encoder's, or else the decoder's other inputs

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.prompt, self.chat, self.context)) > 1:
            raise UsageError("Give only one of --prompt, --chat and --context.")
        if self.tokens < 1:
            raise UsageError("A generation needs at least one new token.")
        if self.context is not None and self.context < 1:
            raise UsageError("A context needs at least one token.")

    @property
    def has_prompt(self) -> bool:
        return any(each is not None for each in (self.prompt, self.chat, self.context))


@dataclass(frozen=True)
class NewToken:
    """A token, as soon as it is chosen."""

    id: int
    text: str  # what it adds; empty while a character is incomplete, and without a tokenizer


@dataclass(frozen=True)
class DecodeStep:
    """The time and the memory of one token after the first."""

    context: int  # the tokens that the decoder attends to
    time_ms: float
    cache_bytes: int
    process_growth_bytes: int  # of the resident memory of the engine's process, since the first token
    device_bytes: int | None = None  # the decoder's buffers with its weights, on wgpu


@dataclass(frozen=True)
class GenerationMemory:
    """The memory of a generation, with all parts of the model."""

    peak_bytes: int
    kv_cache_bytes: int  # after the last step, with any recurrent states
    reserved_cache_bytes: int  # what the backend set aside for it
    method: MemoryMethod = "counted"  # of the peak


@dataclass(frozen=True)
class Generation:
    """One greedy generation, with a profile of each of its phases."""

    prompt: str  # as the tokenizer got it; empty where the tokens were made up
    prompt_ids: tuple[int, ...]
    token_ids: tuple[int, ...]  # the new ones, with the end token if it came
    token_texts: tuple[str, ...]  # what each adds to the text
    max_tokens: int
    ignores_end: bool
    reached_end: bool
    ttft: Latency  # of warm runs, from the prompt's tokens to the first new one
    cold_ttft_ms: float  # with opening the sessions, planning and compilation
    steps: tuple[DecodeStep, ...]
    memory: GenerationMemory
    prefill: Profile
    decode: Profile | None = None  # None if there was only one token
    encoder: Profile | None = None
    plans_created: int | None = None  # by all decode steps; these two are None where the runtime does not tell
    transfer_bytes_per_token: float | None = None
    # The least that the middle decode step must read: its weights as they are stored, and the cache.
    step_bytes: int = 0
    other_parts_bytes: int = 0  # of the model files that ran beside the open one, such as an encoder
    array_inputs: tuple[str, ...] = ()  # the inputs that were arrays, whose values this does not hold
    arrays_sha256: str = ""
    notes: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return "".join(self.token_texts)

    @property
    def ttft_ms(self) -> float:
        """The median time to the first token."""
        return self.ttft.median

    @property
    def step_ms(self) -> float | None:
        """The median time of a decode step."""
        return self.decode.latency_ms.median if self.decode else None

    @property
    def tokens_per_second(self) -> float | None:
        """The throughput of steady decoding."""
        return 1000 / self.step_ms if self.step_ms else None

    @property
    def least_step_times_ms(self) -> tuple[float, ...]:
        """What each step would take to read its weights and cache at peak bandwidth. Empty where that is unknown."""
        decode = self.decode
        if decode is None or decode.ceilings is None or decode.latency_clock == "simulated" or not self.step_bytes:
            return ()
        weight_bytes = self.step_bytes - self.steps[len(self.steps) // 2].cache_bytes
        return tuple((weight_bytes + step.cache_bytes) / decode.ceilings.gbps / 1e6 for step in self.steps)

    @property
    def phases(self) -> dict[GenerationPhase, Profile]:
        """The profiles that it has, in running order."""
        profiles = zip(GenerationPhase, (self.encoder, self.prefill, self.decode), strict=True)
        return {phase: profile for phase, profile in profiles if profile is not None}

    @property
    def main_phase(self) -> GenerationPhase:
        """The phase that stands for the whole where only one fits."""
        return GenerationPhase.DECODE if self.decode else GenerationPhase.PREFILL

    @property
    def main_profile(self) -> Profile:
        return self.phases[self.main_phase]
