"""One choice of inputs, carried across edits and checked against each step that is to run on it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from onnxscope.engine.graph.shapes import Facts, sizes_for
from onnxscope.engine.inputs.dimension_names import NameConflicts
from onnxscope.engine.inputs.edited import feeds_after, feeds_before
from onnxscope.engine.inputs.feeds import Feeds, check_feeds, make_feeds
from onnxscope.engine.inputs.memory_limit import require_memory
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import InputOptions


class Feeder:
    """Makes a model's inputs when they are first needed. `sized` is told what they show of the original's tensors.

    The options are read for the first of `steps` that takes them: the original, or else an edit. Feeds belong to a
    step's `reference`, as passes keep the inputs, and are carried from there across each edit.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        options: InputOptions,
        arrays: Mapping[str, Value] | None,
        sized: Callable[[Facts], None],
    ) -> None:
        self.options = options
        self._steps = steps
        self._arrays = arrays
        self._sized = sized
        self._feeds: WeakKeyDictionary[Step, Feeds] = WeakKeyDictionary()
        self._sizes: WeakKeyDictionary[Step, Facts] = WeakKeyDictionary()
        self._conflicts: WeakKeyDictionary[Step, NameConflicts] = WeakKeyDictionary()

    @property
    def feeds(self) -> Feeds:
        """The original's feeds."""
        return self.feeds_of(self._steps[0])

    @property
    def feeds_of_an_edit(self) -> Feeds | None:
        """The feeds that were read, if the options fit an edit and not the original."""
        return None if self._read_for is self._steps[0] else self.feeds_of(self._read_for)

    def feeds_of(self, step: Step) -> Feeds:
        """The step's feeds, without a check of their sizes."""
        _ = self._read_for
        reference = step.reference
        if reference not in self._feeds:
            self._feeds[reference] = self._carried_to(reference)
        return self._feeds[reference]

    def name_conflicts(self, step: Step) -> NameConflicts:
        """The dimension names that these inputs give two sizes. Default sizes never do, so nothing is generated."""
        if step.reference not in self._conflicts:
            is_chosen = self.options.sources or self.options.shapes or self._arrays
            self._conflicts[step.reference] = NameConflicts(self.feeds_of(step).infos if is_chosen else ())
        return self._conflicts[step.reference]

    def feeds_for(self, step: Step, *, constants_only: bool = False) -> Feeds:
        """The feeds, once the step is known to take them and to fit in memory.

        With `constants_only`, only the nodes that depend on no input will run.
        """
        feeds = self.feeds_of(step)
        check_feeds(step.model, feeds)
        require_memory(step.program, self._sizes_in(step.reference), constants_only=constants_only)
        return feeds

    @cached_property
    def _read_for(self) -> Step:
        """The first step that takes the options. It and the steps before it have their feeds from here on."""
        errors: dict[str, UsageError] = {}
        for step in self._steps:
            if step.reference is not step:
                continue
            try:
                self._feeds[step] = self._read(step)
            except UsageError as error:
                errors.setdefault(str(error), error)
                continue
            self._carry_back(step)
            return step
        first, *later = errors.values()
        if later:
            raise UsageError(f"{first} After the edits: {later[-1]}")
        raise first

    def _read(self, step: Step) -> Feeds:
        return make_feeds(step.model, self.options, self._arrays)

    def _carry_back(self, step: Step) -> None:
        """Gives the earlier steps the same values where they take them, and else generated ones."""
        while step.edit is not None:
            try:
                self._feeds[step.edit.before.reference] = feeds_before(step, step.edit, self._feeds[step])
            except UsageError:
                return
            step = step.edit.before.reference

    def _carried_to(self, step: Step) -> Feeds:
        if step.edit is None:
            return make_feeds(step.model, InputOptions(seed=self.options.seed))
        if not self._follows_the_reading(step):
            # As for an export, which makes its own copies of the edits that come after an engine pass.
            with suppress(UsageError):
                return self._read(step)
        try:
            return feeds_after(step, step.edit, self.feeds_of(step.edit.before))
        except UsageError:
            # An image can be read again at another size, and what cannot be computed can be generated.
            with suppress(UsageError):
                return self._read(step)
            raise

    def _follows_the_reading(self, step: Step) -> bool:
        while step is not self._read_for and step.edit is not None:
            step = step.edit.before.reference
        return step is self._read_for

    def _sizes_in(self, reference: Step) -> Facts:
        """The sizes of its tensors on these inputs.

        They serve for the passes that follow it, because a value that keeps its name in a pass keeps its meaning.
        """
        if reference not in self._sizes:
            feeds = self.feeds_of(reference)
            pairs = zip(feeds.infos, feeds.values, strict=True)
            arrays = {info.name: x for info, x in pairs if isinstance(x, np.ndarray)}
            self._sizes[reference] = sizes_for(reference.model, arrays)
            if reference.edit is None:
                self._sized(self._sizes[reference])
        return self._sizes[reference]
