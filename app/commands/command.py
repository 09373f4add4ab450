"""Makes a function a command: its groups of options are spread out, and its errors become messages and statuses."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from typer import Abort, Exit

from onnxscope.app.commands.options import Debug, Group
from onnxscope.app.commands.ort_web import offering_ort_web
from onnxscope.app.commands.terminal import warn
from onnxscope.engine.records.errors import reportable
from onnxscope.engine.text.wording import printable


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wraps a function for Typer. A parameter annotated with a `Group` becomes that group's options."""
    groups: dict[str, Group] = {}
    options = []
    for name, parameter in inspect.signature(function).parameters.items():
        group = _group_of(parameter)
        if group is None:
            options.append(parameter)
        else:
            groups[name] = group
            options += group.options
    options.append(inspect.Parameter("debug", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Debug))

    @wraps(function)
    def run(*, debug: bool, **given: Any) -> None:
        with _reporting(debug):
            for name, group in groups.items():
                given[name] = group.make(**{option.name: given.pop(option.name) for option in group.options})
            offering_ort_web(lambda: function(**given))
            sys.stdout.flush()

    keywords = [option.replace(kind=inspect.Parameter.KEYWORD_ONLY) for option in options]
    run.__dict__["__signature__"] = inspect.Signature(keywords)
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _group_of(parameter: inspect.Parameter) -> Group | None:
    metadata = getattr(parameter.annotation, "__metadata__", ())
    return next((each for each in metadata if isinstance(each, Group)), None)


@contextmanager
def _reporting(debug: bool) -> Iterator[None]:
    try:
        yield
    except (Abort, Exit):
        raise
    except Exception as error:
        failure = reportable(error)
        if debug:
            print(printable("".join(getattr(error, "__notes__", ())) or traceback.format_exc()), file=sys.stderr)
        warn(str(failure), "error", "bold red")
        raise Exit(failure.exit_status) from None
