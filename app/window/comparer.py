"""Keeps the Compare pane's choices, and has the chosen two compared."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from onnxscope.app.window.session import Session
from onnxscope.app.worker import workflows
from onnxscope.app.worker.process import report_progress
from onnxscope.engine.records.captures import NamedProfile
from onnxscope.engine.records.comparisons import Comparison
from onnxscope.engine.records.measuring import COMPARE_DEFAULTS
from onnxscope.engine.records.recipe import Recipe
from onnxscope.engine.text.profile import describe_profile_device
from onnxscope.views.panes.compare import ComparePane


class Comparer(QObject):
    shown = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session, self.pane = session, ComparePane()
        self._added: list[NamedProfile] = []
        self._choices: list[NamedProfile] = []
        self._request: object = None
        self.pane.chosen.connect(self._compare)
        session.opened.connect(lambda _: self._show(None))

    def refresh(self) -> None:
        """A new profile becomes the candidate."""
        session, pane, own = self._session, self.pane, []
        assert session.model is not None
        for number, step in enumerate(session.steps):
            for profile in (each.profile for each in step.results.values() if each.profile):
                if step.info.rewrites or not number:
                    title = f"Step {number}, {step.info.name}: {describe_profile_device(profile)}"
                    own.append(NamedProfile(title, profile, session.model.size_bytes))
        choices, known = [*self._added, *own], [id(each.profile) for each in self._choices]
        if (identities := [id(each.profile) for each in choices]) == known:
            return
        fresh = [at for at, identity in enumerate(identities) if identity not in known and at >= len(self._added)]
        candidate = fresh[-1] if fresh else len(choices) - 1
        kept = known[pane.baseline.currentIndex()] if len(known) > 1 else None
        baseline = (
            0 if (self._added and identities[0] not in known) or kept not in identities else identities.index(kept)
        )
        self._choices = choices
        pane.show_choices(
            [each.name for each in choices], baseline if baseline != candidate else int(not candidate), candidate
        )
        self._compare()

    def add_capture(self, path: Path) -> None:
        def done(recorded: NamedProfile) -> None:
            title = f"{path.name}: {describe_profile_device(recorded.profile)}"
            self._added.insert(0, NamedProfile(title, recorded.profile, recorded.size_bytes))
            self.refresh()
            self.shown.emit()

        self._session.drawer.submit(lambda worker: worker.run_function(workflows.read_named_profile, path), done)

    def run_against(self, path: Path) -> None:
        """The other model is the baseline, and gets the same passes and inputs."""

        def done(comparison: Comparison) -> None:
            self._show(comparison)
            self.pane.show_pair(str(path), session.recipe.path.name)
            self.shown.emit()

        session = self._session
        own = session.recipe_of(session.current)
        options = session.options
        other = Recipe(path, own.inputs, own.passes)
        session.runner.submit(
            lambda worker: worker.run_function(
                workflows.compare_files, other, own, options, COMPARE_DEFAULTS, None, report_progress
            ),
            done,
        )

    def _compare(self) -> None:
        boxes = self.pane.baseline, self.pane.candidate
        if any(box.currentIndex() < 0 for box in boxes) and len(self._choices) > 1:
            return
        if len(self._choices) < 2:
            self._show(None)
            return
        pair = self._request = tuple(self._choices[box.currentIndex()] for box in boxes)
        self._session.drawer.submit(
            lambda worker: worker.run_function(workflows.compare_named_profiles, pair[0], pair[1]),
            lambda comparison: self._show(comparison) if self._request is pair else None,
        )

    def _show(self, comparison: Comparison | None) -> None:
        self._request = None
        self.pane.show_comparison(comparison)
