"""Makes a function a command: its groups of options are spread out, and its errors become messages and statuses."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from typer import Exit

from onnxscope.app.commands.options import Debug, Group
from onnxscope.app.commands.terminal import warn
from onnxscope.engine.records.errors import reportable
from onnxscope.engine.text.wording import printable


def command(function: Callable[..., None]) -> Callable[..., None]:
    """A parameter annotated with a `Group` is made by that group's function, whose own parameters are the options."""
    own = inspect.signature(function).parameters
    groups = {
        name: g for name, p in own.items() for g in getattr(p.annotation, "__metadata__", ()) if isinstance(g, Group)
    }
    spread = [each for name in own for each in (groups[name].options if name in groups else [own[name]])]
    spread.append(inspect.Parameter("debug", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Debug))

    @wraps(function)
    def run(*, debug: bool, **given: Any) -> None:
        with _reporting(debug):
            made = {
                name: g.make(**{each.name: given.pop(each.name) for each in g.options}) for name, g in groups.items()
            }
            function(**given, **made)
            sys.stdout.flush()

    signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in spread])
    run.__dict__["__signature__"], run.__annotations__ = signature, {each.name: each.annotation for each in spread}
    return run


@contextmanager
def _reporting(debug: bool) -> Iterator[None]:
    try:
        yield
    except Exit:
        raise
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise Exit(0) from None
    except Exception as error:
        failure = reportable(error)
        if debug:
            print(printable("".join(getattr(error, "__notes__", ())) or traceback.format_exc()), file=sys.stderr)
        warn(str(failure), "error", "bold red")
        raise Exit(failure.exit_status) from None
