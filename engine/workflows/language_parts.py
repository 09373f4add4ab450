"""Opens the files of a language model's folder that generate together with the open file."""

from dataclasses import dataclass
from pathlib import Path

from onnxscope.engine.inputs.language.config import LanguageConfig
from onnxscope.engine.inputs.language.interface import Tensors
from onnxscope.engine.inputs.language.parts import list_parts, partner_of
from onnxscope.engine.passes.catalog import find_pass
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.language import ENCODED_INPUTS, PartRole
from onnxscope.engine.text.wording import listed
from onnxscope.engine.workflows.workspace import StepContext, Workspace


@dataclass(frozen=True)
class Part:
    """One file of a language model, after its steps."""

    context: StepContext
    tensors: Tensors

    @property
    def path(self) -> Path:
        return Path(self.context.workspace.info.path).absolute()

    @property
    def file(self) -> str:
        return self.path.name


class LanguageParts:
    """The decoder, the part that runs its first step, and the encoder if there is one.

    The open file has all its steps, and the others have its lossless passes.
    """

    def __init__(self, context: StepContext, path: Path, config: LanguageConfig) -> None:
        self._context = context
        self._path = path
        self._config = config
        self.notes: list[str] = []
        self._own = Part(context, Tensors.of(context.step, config))
        self._parts = list_parts(path.parent, config) if context.workspace.info.folder else ()
        self._listed = next((part for part in self._parts if part.file == path.name), None)

        self.decoder = self._find_decoder()
        self.decoder.tensors.require_decoder(self.decoder.file)
        self.first = self._find_first_step()
        self.first.tensors.require_decoder(self.first.file)
        self.encoder = self._find_encoder()

    def _find_decoder(self) -> Part:
        role = self._listed.role if self._listed else PartRole.OTHER
        wanted: tuple[PartRole, ...] = ()
        if role == PartRole.ENCODER:
            wanted = (PartRole.DECODER, PartRole.LATER_STEPS, PartRole.FIRST_STEP)
        elif role == PartRole.FIRST_STEP and not self._own.tensors.cache_inputs and self._own.tensors.cache_outputs:
            wanted = (PartRole.LATER_STEPS,)
        return next((part for each in wanted if (part := self._open(each))), self._own)

    def _find_first_step(self) -> Part:
        """Half of a split decoder needs the other half, at least where that alone makes the cross-attention's cache."""
        is_half = any(part.file == self.decoder.file and part.role == PartRole.LATER_STEPS for part in self._parts)
        return (self._open(PartRole.FIRST_STEP) if is_half else None) or self.decoder

    def _find_encoder(self) -> Part | None:
        tensors = self.first.tensors
        lacks_outputs = tensors.cache_inputs.keys() - tensors.cache_outputs.keys()
        if not tensors.inputs.keys() & set(ENCODED_INPUTS) and not (lacks_outputs and self._config.encoder_file):
            return None
        encoder = self._open(PartRole.ENCODER)
        if encoder is None:
            raise UsageError(
                f"{self.first.file} takes an encoder's output, and {self._path.parent} has no encoder_model.onnx."
            )
        return encoder

    def _open(self, role: PartRole) -> Part | None:
        found = partner_of(self._listed, role, self._parts) if self._listed else None
        if found is None or self._listed is None:
            return None
        if found == self._listed:
            return self._own
        self._context.progress(f"Reading {found.file}")
        context = Workspace(self._path.with_name(found.file)).at(0, self._context.progress)
        left_out = []
        for choice in (step.choice for step in self._context.history if step.choice):
            chosen = find_pass(choice.name)
            if chosen.effect or chosen.info.lossy or chosen.freezes_shapes:
                left_out.append(choice.name)
            else:
                context = context.then(choice)
        if left_out:
            self.notes.append(f"{found.file} ran without {listed(left_out)}, which only the open file has.")
        if found.precision != self._listed.precision:
            self.notes.append(f"The folder has no such part in the open file's precision, so {found.file} was used.")
        return Part(context, Tensors.of(context.step, self._config))
