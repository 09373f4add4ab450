"""The passes and edits to step through: their order, their options, and which are switched on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.events import Event, EventBus
from onnxscope.engine.records.steps import PassChoice, PassInfo, PipelineEntry

Entries = tuple[PipelineEntry, ...]


class Pipeline:
    """A list of entries, which are addressed by position because a pass can appear twice.

    The `with_…` methods change nothing. They return the entries to give to `WindowState.set_pipeline`.
    """

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.catalog: tuple[PassInfo, ...] = ()
        self.entries: Entries = ()
        self.keep_lists_are_for: Path | None = None  # a model that is about to be opened
        self.saved: tuple[PassChoice, ...] = ()  # the passes and edits that a recipe or an export holds
        self._set_aside: Entries | None = None  # the user's own, while a capture's are shown

    @property
    def passes(self) -> tuple[PassChoice, ...]:
        """The passes that are switched on. Step N is the model after the first N of them."""
        return tuple(entry.choice for entry in self.entries if entry.enabled)

    @property
    def edits(self) -> tuple[PassChoice, ...]:
        """The edits that are switched on."""
        return tuple(filter(self.is_edit, self.passes))

    @property
    def unsaved_edits(self) -> int:
        """How many of them are in no recipe and no export. A capture's are not the user's."""
        if self._set_aside is not None:
            return 0
        return sum(edit not in self.saved for edit in self.edits)

    def mark_saved(self, choices: Iterable[PassChoice]) -> None:
        self.saved += tuple(choices)

    def is_edit(self, choice: PassChoice) -> bool:
        """The catalog lists only passes, so that starting the window need not ask for the edits."""
        return self.info_of(choice) is None

    def set_catalog(self, catalog: tuple[PassInfo, ...]) -> None:
        self.catalog = catalog
        if not self.entries:
            self.set_entries(tuple(PipelineEntry(PassChoice(each.name), each.default) for each in catalog))

    def set_entries(self, entries: Entries) -> None:
        self.entries = entries
        self._events.emit(Event.PIPELINE)

    def show_captured(self, passes: Iterable[PassChoice]) -> None:
        if self._set_aside is None:
            self._set_aside = self.entries
        self.set_entries(tuple(PipelineEntry(choice, enabled=True) for choice in passes))

    def leave_capture(self) -> None:
        if self._set_aside is not None:
            entries = self._set_aside
            self._set_aside = None
            self.set_entries(entries)

    def start_over(self) -> None:
        """Returns to the default passes in their order, for another model. Options stay unless they name nodes."""
        options = {entry.choice.name: entry.choice.options for entry in self.entries}
        self.saved = ()
        entries = []
        for info in self.catalog:
            general = {option.name for option in info.typed_options if not option.names_nodes}
            kept = {name: value for name, value in options.get(info.name, {}).items() if name in general}
            entries.append(PipelineEntry(PassChoice(info.name, kept), info.default))
        self.set_entries(tuple(entries))

    def info_of(self, choice: PassChoice) -> PassInfo | None:
        """What the catalog says of a pass. A capture may have one that this version lacks."""
        return next((each for each in self.catalog if each.name == choice.name), None)

    def is_standard(self, choice: PassChoice) -> bool:
        """Whether an export as standard ONNX keeps this pass."""
        info = self.info_of(choice)
        return info is None or info.kind == "standard"

    def position_of(self, number: int) -> int:
        """The position of the entry that makes this step."""
        return [position for position, entry in enumerate(self.entries) if entry.enabled][number - 1]

    def steps_before(self, position: int) -> int:
        """The number of the step that the entry at this position is applied to."""
        return sum(entry.enabled for entry in self.entries[:position])

    def without(self, position: int) -> Entries:
        return (*self.entries[:position], *self.entries[position + 1 :])

    def with_replaced(self, position: int, choice: PassChoice) -> Entries:
        return self._with_entry(position, PipelineEntry(choice, enabled=True))

    def with_passes(self, passes: Entries) -> Entries:
        """Puts these entries in the places of the present passes, one for one. The edits stay between them."""
        remaining = iter(passes)
        return tuple(entry if self.is_edit(entry.choice) else next(remaining) for entry in self.entries)

    def with_replayed(self, choices: Sequence[PassChoice], after_step: int) -> Entries:
        """Adds a recipe's steps just after that step. Its passes leave their places further down."""
        place = self._position_after(after_step)
        moved = {choice.name for choice in choices if not self.is_edit(choice)}
        later = (entry for entry in self.entries[place:] if entry.choice.name not in moved)
        return (*self.entries[:place], *(PipelineEntry(choice, enabled=True) for choice in choices), *later)

    def with_candidate(self, choices: Sequence[PassChoice], after_step: int) -> Entries:
        """Adds a quantized candidate's steps just after that step, and switches the lossy passes after them off."""
        entries = self.with_replayed(choices, after_step)
        end = self._position_after(after_step) + len(choices)

        def unless_lossy(entry: PipelineEntry) -> PipelineEntry:
            info = self.info_of(entry.choice)
            return PipelineEntry(PassChoice(info.name), enabled=False) if info and info.lossy else entry

        return (*entries[:end], *map(unless_lossy, entries[end:]))

    def with_toggled(self, position: int) -> Entries:
        entry = self.entries[position]
        return self._with_entry(position, replace(entry, enabled=not entry.enabled))

    def with_choice(self, choice: PassChoice) -> Entries:
        """Gives the first entry of that pass these options, and switches it on."""
        position = [entry.choice.name for entry in self.entries].index(choice.name)
        return self._with_entry(position, PipelineEntry(choice, enabled=True))

    def with_moved(self, position: int, onto: int) -> Entries:
        entries = list(self.entries)
        entries.insert(onto, entries.pop(position))
        return tuple(entries)

    def with_inserted(self, choice: PassChoice, after_step: int) -> Entries:
        """Adds an entry just after that step."""
        place = self._position_after(after_step)
        return (*self.entries[:place], PipelineEntry(choice, enabled=True), *self.entries[place:])

    def with_first(self, choice: PassChoice) -> Entries:
        """Puts a pass before all others, in place of its own entries."""
        others = (entry for entry in self.entries if entry.choice.name != choice.name)
        return (PipelineEntry(choice, enabled=True), *others)

    def with_next(self, name: str, after_step: int) -> Entries:
        """Moves a pass to just after that step, and switches it on. One that has been applied is added again."""
        place = self._position_after(after_step)
        for position, entry in enumerate(self.entries):
            is_applied = entry.enabled and position < place
            if entry.choice.name == name and not is_applied:
                entries = list(self.with_inserted(entry.choice, after_step))
                del entries[position if position < place else position + 1]
                return tuple(entries)
        return self.with_inserted(PassChoice(name), after_step)

    def _position_after(self, number: int) -> int:
        return self.position_of(number) + 1 if number > 0 else 0

    def _with_entry(self, position: int, entry: PipelineEntry) -> Entries:
        return (*self.entries[:position], entry, *self.entries[position + 1 :])
