"""The base class of the panes that show a profile's modules."""

from collections.abc import Iterator

from onnxscope.engine.records.profile import Profile
from onnxscope.engine.text.modules import Measure, Module, module_tree
from onnxscope.views.graph.layout.topology import Figure
from onnxscope.views.panes.profile_pane import ProfilePane
from onnxscope.views.selection import Selection
from onnxscope.views.widgets.module_blocks import add_up_opened


class ModulePane(ProfilePane):
    """A pane in which a click on a module selects its group in the graph."""

    def __init__(self, title: str, advice: str) -> None:
        super().__init__(title, advice)
        self.figure: Figure | None = None  # of the profiled step
        self._tree: Module | None = None  # of `profile`

    @property
    def ranked_by(self) -> Measure:
        return Measure.TIME

    def show_profile(self, profile: Profile | None) -> None:
        if profile is not self.profile:
            self._tree = None
        super().show_profile(profile)

    def tree_of(self, profile: Profile) -> Module:
        """The profile's modules, which keep their totals from one drawing to the next."""
        if self._tree is None:
            self._tree = module_tree(profile)
        return self._tree

    def prepare(self, profile: Profile) -> Iterator[None]:
        return add_up_opened(self.tree_of(profile), self.ranked_by)

    def pick_module(self, module: Module) -> None:
        if module.is_node:
            self.picked.emit(Selection.of_kernel(module.kernels[0]))
        elif module.is_part:
            self.picked.emit(Selection.of_nodes(module.members))
        elif not module.path:
            self.picked.emit(None)
        else:
            self.picked.emit(self._group_of(module) or Selection.of_nodes(module.members))

    def _group_of(self, module: Module) -> Selection | None:
        """The group that draws a module. One that is drawn in parts, or is a single node, has none."""
        if self.figure is None:
            return None
        topology = self.figure.topology
        index = self.figure.index
        names = {name for name in module.members if name in index.numbers}
        if not names:
            return None
        # The nodes of a subgraph or a function lie in the groups of the node that holds them, too.
        for candidates in (names, set(map(index.outermost, names))):
            numbers = {index.numbers[name] for name in candidates}
            for group in topology.around(min(numbers)):
                is_the_module = "/".join(topology.groups[group].scope) == module.path
                if is_the_module and numbers.issubset(topology.members(group).tolist()):
                    return Selection.of_item(self.figure, topology.vertices + group)
        return None


def is_selected(module: Module, members: frozenset[str]) -> bool:
    """Whether all of a module's kernels belong to the selected nodes."""
    return bool(members) and all(kernel.name in members for kernel in module.kernels)
