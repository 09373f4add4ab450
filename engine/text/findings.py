"""The actions that findings offer, and their titles."""

from onnxscope.engine.records.profile import Finding, FindingAction

_TITLES = {
    FindingAction.APPLY: "Apply and Measure",
    FindingAction.REWRITE: "Apply",
    FindingAction.TUNE: "Autotune",
    FindingAction.SWEEP: "Sweep the Size",
    FindingAction.SELECT: "Show in the Graph",
    FindingAction.TIMELINE: "Open the Timeline",
    FindingAction.BUFFERS: "Open Buffers",
}
_NEED_THE_MODEL = (FindingAction.APPLY, FindingAction.REWRITE, FindingAction.TUNE, FindingAction.SWEEP)


def action_title(action: FindingAction) -> str:
    return _TITLES[action]


def available_action(finding: Finding, *, can_run: bool) -> FindingAction:
    """A finding's own action, or a way to look at it where that cannot be done, as in a capture."""
    action = finding.action
    if action is not None and (can_run or action not in _NEED_THE_MODEL):
        return action
    if finding.nodes:
        return FindingAction.SELECT
    return FindingAction.BUFFERS if finding.kind == "memory" else FindingAction.TIMELINE
