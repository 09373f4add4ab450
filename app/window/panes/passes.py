"""What the Passes pane reads from the state, and where its signals go."""

from dataclasses import replace

from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers import Controllers
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.views.panes.passes import PassesPane, StepRow


def show_steps(pane: PassesPane, app: Controllers) -> None:
    pane.hide_unchanged = app.state.view.hide_unchanged
    pane.show_steps(_with_results(_pipeline_rows(app.state), app.state), app.state.steps.number)


def connect(pane: PassesPane, app: Controllers) -> None:
    pane.table.step_chosen.connect(app.passes.go_to)
    pane.table.toggled.connect(app.passes.toggle)
    pane.table.moved.connect(app.passes.move)
    pane.table.options_requested.connect(app.passes.edit_options)


def _pipeline_rows(state: WindowState) -> list[StepRow]:
    summaries = {each.name: each.summary for each in state.pipeline.catalog}
    rows = [StepRow("original", "The model as it is in the file", 0)]
    number = 0
    for position, entry in enumerate(state.pipeline.entries):
        if entry.enabled:
            number += 1
        options = [f"{key} = {value}" for key, value in flat_options(entry.choice.options).items()]
        summary = "\n".join([summaries.get(entry.choice.name, ""), *options])
        rows.append(StepRow(entry.choice.name, summary, number if entry.enabled else None, position))
    return rows


def _with_results(rows: list[StepRow], state: WindowState) -> list[StepRow]:
    latencies = state.steps.latencies(state.backends.selected)
    filled = []
    for row in rows:
        if row.number is None or row.number >= len(state.steps):
            filled.append(row)
            continue
        info = state.steps[row.number].info
        gain = state.results_of(row.number).gain if info.rewrites else None
        filled.append(replace(row, step=info, latency_ms=latencies.get(row.number), gain=gain))
    return filled
