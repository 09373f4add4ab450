"""What the Steps pane reads from the state, and where its signals go."""

from dataclasses import replace

from onnxscope.app.state.results import Results
from onnxscope.app.state.window_state import WindowState
from onnxscope.app.window.controllers import Controllers
from onnxscope.engine.text.edits import describe_subject
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.views.panes.pass_table import StepRow
from onnxscope.views.panes.passes import PassesPane
from onnxscope.views.panes.totals import TotalRow


def show_steps(pane: PassesPane, app: Controllers) -> None:
    pane.hide_unchanged = app.state.view.hide_unchanged
    rows = _with_results(_pipeline_rows(app.state), app.state)
    pane.show_steps(_with_divider(rows, app.state), app.state.steps.number)
    pane.totals.show_totals(_total_rows(app.state))


def enable_menu(pane: PassesPane, app: Controllers) -> None:
    pane.table.can_act = app.state.can_start_job


def connect(pane: PassesPane, app: Controllers) -> None:
    pane.table.step_chosen.connect(app.passes.go_to)
    pane.table.toggled.connect(app.passes.toggle)
    pane.table.moved.connect(app.passes.move)
    pane.table.options_requested.connect(app.editing.edit_options)
    pane.table.removal_requested.connect(app.editing.remove_entry)
    pane.table.comparison_requested.connect(app.comparison.compare_with_and_without)


def _pipeline_rows(state: WindowState) -> list[StepRow]:
    summaries = {each.name: each.summary for each in state.pipeline.catalog}
    rows = [StepRow("original", "The model as it is in the file", 0)]
    number = 0
    for position, entry in enumerate(state.pipeline.entries):
        if entry.enabled:
            number += 1
        options = [f"{key} = {value}" for key, value in flat_options(entry.choice.options).items()]
        is_edit = state.pipeline.is_edit(entry.choice)
        summary = "\n".join([summaries.get(entry.choice.name, "An edit"), *options])
        row = StepRow(entry.choice.name, summary, number if entry.enabled else None, position)
        rows.append(replace(row, is_edit=True, subject=describe_subject(entry.choice)) if is_edit else row)
    return rows


def _with_results(rows: list[StepRow], state: WindowState) -> list[StepRow]:
    latencies = state.steps.latencies(state.backends.selected)
    filled = []
    for row in rows:
        if row.number is None or row.number >= len(state.steps):
            filled.append(row)
            continue
        info = state.steps[row.number].info
        # A step that changed nothing only shares the results of the step before.
        results = state.results_of(row.number) if info.rewrites or row.is_original else Results()
        profiled_ms = results.profile.latency_ms.median if results.profile else None
        latency_ms = latencies.get(row.number)
        filled.append(replace(row, step=info, latency_ms=latency_ms, profiled_ms=profiled_ms, gain=results.gain))
    return filled


def _with_divider(rows: list[StepRow], state: WindowState) -> list[StepRow]:
    """Adds the line above the first engine pass, which a standard export leaves out."""
    pipeline = state.pipeline
    entries = pipeline.entries
    is_standard = [pipeline.is_standard(entry.choice) for entry in entries]
    fusing = (position for position, entry in enumerate(entries) if entry.enabled and not is_standard[position])
    place = next(fusing, len(entries))
    while place > 0 and not is_standard[place - 1]:
        place -= 1
    if any(entry.enabled and pipeline.is_standard(entry.choice) for entry in entries[place:]):
        divider = StepRow("exports skip only engine passes below", "A standard export applies the others alone", None)
    else:
        divider = StepRow("exports end here", "A standard export leaves out the engine passes below", None)
    above = place + 1  # with the original
    return [*rows[:above], divider, *rows[above:]]


def _total_rows(state: WindowState) -> list[TotalRow]:
    totals = state.totals
    backend = state.backends.selected
    rows = []
    if totals.changing_steps("standard") or totals.is_replayed:
        explanation = "The last applied step without the engine's fusions, against the original"
        rows.append(TotalRow("Exported model", explanation, totals.exported_nodes, totals.total("standard", backend)))
    if totals.changing_steps("engine"):
        explanation = "The last applied step, against its standard export. Only onnxscope's engine has this gain"
        nodes = state.steps[-1].info.nodes_after
        rows.append(TotalRow("Engine fusions, on top", explanation, nodes, totals.total("engine", backend)))
    return rows
