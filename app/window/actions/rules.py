"""The rules that say when an action is enabled."""

import sys

from onnxscope.app.window.controllers import Controllers


def is_open(app: Controllers) -> bool:
    return app.state.is_open


def is_on_linux(_: Controllers) -> bool:
    return sys.platform == "linux"


def is_busy(app: Controllers) -> bool:
    return app.state.activity.busy


def is_not_busy(app: Controllers) -> bool:
    return not app.state.activity.busy


def can_start_job(app: Controllers) -> bool:
    return app.state.can_start_job


def has_profile(app: Controllers) -> bool:
    return is_open(app) and app.state.results.shown_profile is not None


def has_tensor(app: Controllers) -> bool:
    return app.state.inspection.tensor is not None


def can_tune(app: Controllers) -> bool:
    return can_start_job(app) and app.state.backends.can_tune


def can_undo(app: Controllers) -> bool:
    return can_start_job(app) and bool(app.state.undo.earlier)


def can_redo(app: Controllers) -> bool:
    return can_start_job(app) and bool(app.state.undo.later)


def can_step_back(app: Controllers) -> bool:
    return app.state.steps.number > 0


def can_apply_passes(app: Controllers) -> bool:
    return can_start_job(app) and app.state.steps.number < len(app.state.pipeline.passes)


def can_step_forward(app: Controllers) -> bool:
    return can_apply_passes(app) or app.state.steps.number + 1 < len(app.state.steps)


def can_measure_gains(app: Controllers) -> bool:
    return can_start_job(app) and any(step.info.rewrites for step in app.state.steps)


def has_selection(app: Controllers) -> bool:
    return app.state.selection.current is not None


def can_copy(app: Controllers) -> bool:
    return app.clipboard.can_copy()


def can_cut(app: Controllers) -> bool:
    selection = app.state.selection.current
    return can_start_job(app) and selection is not None and bool(selection.members)


def has_selected_result(app: Controllers) -> bool:
    return app.inspection.selected_result() is not None


def has_groups(app: Controllers) -> bool:
    return is_open(app) and bool(app.state.shown.figure.topology.groups)


def has_emphasis(app: Controllers) -> bool:
    return is_open(app) and app.graph.panel.has_emphasis


def can_go_back(app: Controllers) -> bool:
    return is_open(app) and bool(app.graph.panel.history.earlier)


def can_go_forward(app: Controllers) -> bool:
    return is_open(app) and bool(app.graph.panel.history.later)


def can_go_out(app: Controllers) -> bool:
    return is_open(app) and (has_selection(app) or app.graph.panel.parent_node is not None)


def can_split_view(app: Controllers) -> bool:
    return app.state.steps.number > 0 or app.state.other_file is not None
