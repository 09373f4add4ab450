"""Checks on every sample the list of nodes to keep, which was found on the worst one."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from onnxscope.engine.records.accuracy import Diagnosis
from onnxscope.engine.verify.criterion import Criterion, Tally
from onnxscope.engine.verify.sensitivity.deadline import Deadline, OutOfTime
from onnxscope.engine.verify.sensitivity.hybrid import Hybrid
from onnxscope.engine.verify.sensitivity.ranking import Ranking

_NO_LIST = "No list of nodes to keep was found that is enough on all samples."
_UNCHECKED = "Time ran out while the list to keep was checked, so the other samples may need a longer one."

Hybrids = Callable[[], Iterator[Hybrid]]


def kept_on_all(found: Diagnosis, hybrids: Hybrids, criterion: Criterion, deadline: Deadline) -> Diagnosis:
    """The diagnosis with a list that is enough on all samples, or with a note that says why it has none."""
    try:
        if criterion.requirements:
            keep = _enough_for_the_mean(found, hybrids, criterion, deadline)
        else:
            keep = _enough_for_each(found, hybrids, deadline)
    except OutOfTime:
        if not found.keep:
            return replace(found, out_of_time=True)
        return replace(found, keep_is_checked=False, out_of_time=True, notes=(*found.notes, _UNCHECKED))
    if keep is None:
        return replace(found, keep=None, notes=(*found.notes, _NO_LIST))
    return replace(found, keep=keep)


def _enough_for_each(found: Diagnosis, hybrids: Hybrids, deadline: Deadline) -> tuple[str, ...] | None:
    """Adds what each failing sample needs to the worst one's list, until a whole round of the samples adds nothing."""
    keep = dict.fromkeys(found.keep or ())
    settled = False
    while not settled:
        settled = True
        for hybrid in hybrids():
            if hybrid.passes_with(keep, deadline):
                continue
            settled = False
            own = Ranking(hybrid, deadline, lambda _: None).fill(found, deadline.share(0.5))
            # Errors that cancelled can stop doing so, and then its own list is not enough.
            for nodes in (own.keep or (), *(each.nodes for each in own.culprits if each.gain is not None)):
                keep |= dict.fromkeys(nodes)
                if hybrid.passes_with(keep, deadline):
                    break
            else:
                if own.untried:
                    raise OutOfTime
                return None
    return tuple(keep)


def _enough_for_the_mean(
    found: Diagnosis, hybrids: Hybrids, criterion: Criterion, deadline: Deadline
) -> tuple[str, ...] | None:
    """The worst sample's list if the means then meet the requirements, or else one with all nodes that helped it."""
    own = found.keep or ()
    longer = tuple(dict.fromkeys((*own, *(name for each in found.sensitive for name in each.nodes))))
    tallies = {keep: Tally(criterion) for keep in (own, longer) if keep}
    if not tallies:
        return None
    for hybrid in hybrids():
        for keep, tally in tallies.items():
            hybrid.add_to(tally, keep, deadline)
    return next((keep for keep, tally in tallies.items() if tally.passed), None)
