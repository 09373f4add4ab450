"""The pipeline and its results, as rows for the Passes pane."""

from dataclasses import replace

from onnxscope.app.window.session import Session
from onnxscope.engine.text.pass_options import flat_options
from onnxscope.views.panes.passes import StepRow


def step_rows(session: Session) -> list[StepRow]:
    summaries = {each.name: each.summary for each in session.catalog}
    rows, number = [StepRow("original", "The model as it is in the file", 0)], 0
    for entry in session.entries:
        number += entry.enabled
        options = "".join(f"\n{key} = {value}" for key, value in flat_options(entry.choice.options).items())
        rows.append(
            StepRow(
                entry.choice.name, summaries.get(entry.choice.name, "") + options, number if entry.enabled else None
            )
        )
    latencies = _latencies(session)
    for at, row in enumerate(rows):
        if row.number is not None and row.number < len(session.steps):
            step = session.steps[row.number]
            gain = step.results[session.options].gain if step.info.rewrites else None
            rows[at] = replace(row, step=step.info, latency_ms=latencies.get(row.number), gain=gain)
    return rows


def _latencies(session: Session) -> dict[int, float]:
    """Gains are measured in pairs, so their ratios hold where the machine drifted between pairs. They are chained."""
    latencies: dict[int, float] = {}
    previous, chained = 0, False
    for number, step in enumerate(session.steps):
        results = step.results[session.options]
        if number and not step.info.rewrites:
            continue
        if gain := results.gain:
            latencies[previous] = latencies[previous] if chained else gain.before.latency_ms
            latencies[number] = latencies[previous] * gain.after.latency_ms / gain.before.latency_ms
        elif results.profile:
            latencies[number] = results.profile.latency_ms.median
        previous, chained = number, gain is not None
    return latencies
