"""One choice of inputs, checked against each step that is to run on it."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from onnxscope.engine.graph.shapes import Facts, sizes_for
from onnxscope.engine.inputs.dimension_names import NameConflicts
from onnxscope.engine.inputs.feeds import Feeds, check_feeds, make_feeds
from onnxscope.engine.inputs.memory_limit import require_memory
from onnxscope.engine.ops.program import Value
from onnxscope.engine.passes.history import Step
from onnxscope.engine.records.inputs import InputOptions


class Feeder:
    """Makes a model's inputs when they are first needed. `sized` is told what they show of its tensors."""

    def __init__(
        self,
        original: Step,
        options: InputOptions,
        arrays: Mapping[str, Value] | None,
        sized: Callable[[Facts], None],
    ) -> None:
        self.options = options
        self._original = original
        self._arrays = arrays
        self._sized = sized

    @cached_property
    def feeds(self) -> Feeds:
        return make_feeds(self._original.model, self.options, self._arrays)

    @cached_property
    def name_conflicts(self) -> NameConflicts:
        """The dimension names that these inputs give two sizes. Default sizes never do, so nothing is generated."""
        is_chosen = self.options.sources or self.options.shapes or self._arrays
        return NameConflicts(self.feeds.infos if is_chosen else ())

    def feeds_for(self, step: Step, *, constants_only: bool = False) -> Feeds:
        """The feeds, once the step is known to take them and to fit in memory.

        With `constants_only`, only the nodes that depend on no input will run.
        """
        check_feeds(step.model, self.feeds)
        require_memory(step.program, self._sizes, constants_only=constants_only)
        return self.feeds

    @cached_property
    def _sizes(self) -> Facts:
        """The sizes of the original's tensors on these inputs.

        They serve for every step, because a value that keeps its name keeps its meaning.
        """
        pairs = zip(self.feeds.infos, self.feeds.values, strict=True)
        sizes = sizes_for(self._original.model, {info.name: x for info, x in pairs if isinstance(x, np.ndarray)})
        self._sized(sizes)
        return sizes
