"""The passes to step through: their order, their options, and which are switched on."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from onnxscope.app.state.events import Event, EventBus
from onnxscope.engine.records.steps import PassChoice, PassInfo, PipelineEntry

Entries = tuple[PipelineEntry, ...]


class Pipeline:
    """The `with_…` methods change nothing. They return the entries to give to `WindowState.set_pipeline`."""

    def __init__(self, events: EventBus) -> None:
        self._events = events
        self.catalog: tuple[PassInfo, ...] = ()
        self.entries: Entries = ()
        self.keep_lists_are_for: Path | None = None  # a model that is about to be opened
        self._set_aside: Entries | None = None  # the user's own, while a capture's are shown

    @property
    def passes(self) -> tuple[PassChoice, ...]:
        """The passes that are switched on. Step N is the model after the first N of them."""
        return tuple(entry.choice for entry in self.entries if entry.enabled)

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

    def drop_keep_lists(self, opened: Path) -> None:
        """Resets and switches off each pass with a keep list, unless it names the nodes of the model just opened."""
        if opened == self.keep_lists_are_for:
            return
        entries = list(self.entries)
        for position, entry in enumerate(entries):
            if entry.choice.options.get("keep"):
                entries[position] = PipelineEntry(PassChoice(entry.choice.name), enabled=False)
        self.set_entries(tuple(entries))

    def freezes_shapes(self, number: int) -> bool:
        """Whether a pass up to that step writes the inputs' sizes into the model."""
        freezing = {each.name for each in self.catalog if each.freezes_shapes}
        return any(choice.name in freezing for choice in self.passes[:number])

    def with_toggled(self, name: str) -> Entries:
        entry = self.entries[self._position(name)]
        return self._with_entry(replace(entry, enabled=not entry.enabled))

    def with_choice(self, choice: PassChoice) -> Entries:
        """Gives a pass these options, and switches it on."""
        return self._with_entry(PipelineEntry(choice, enabled=True))

    def with_moved(self, name: str, onto: str) -> Entries:
        entries = list(self.entries)
        moved = entries.pop(self._position(name))
        entries.insert(self._position(onto), moved)
        return tuple(entries)

    def with_next(self, name: str, after_step: int) -> Entries:
        """Switches on a pass that is still to come, and moves it to just after that step."""
        entries = list(self.entries)
        moved = entries.pop(self._position(name))
        place = 0
        if after_step > 0:
            names = [entry.choice.name for entry in entries]
            place = names.index(self.passes[after_step - 1].name) + 1
        entries.insert(place, replace(moved, enabled=True))
        return tuple(entries)

    def _position(self, name: str) -> int:
        return [entry.choice.name for entry in self.entries].index(name)

    def _with_entry(self, entry: PipelineEntry) -> Entries:
        entries = list(self.entries)
        entries[self._position(entry.choice.name)] = entry
        return tuple(entries)
