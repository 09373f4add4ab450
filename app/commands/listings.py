"""`adapters` and `passes`."""

from dataclasses import asdict

from onnxscope.app.commands.options import Json
from onnxscope.app.commands.terminal import say, show_json, show_table, working
from onnxscope.app.worker import workflows
from onnxscope.engine.text.backends import DRIVER_ADVICE


def adapters(as_json: Json = False) -> None:
    """List the GPU adapters, the default one first."""
    with working() as worker:
        found = worker.run_function(workflows.list_adapters)
    if as_json:
        show_json({"adapters": [asdict(each) for each in found]})
    elif found:
        rows = [(each.name, each.type, each.api, each.driver, ", ".join(each.features)) for each in found]
        show_table(("Name", "Type", "API", "Driver", "Features"), rows)
    else:
        say(f"No GPU adapter was found, so models run on NumPy. {DRIVER_ADVICE}")


def passes(as_json: Json = False) -> None:
    """List the passes in the order that suits them."""
    with working() as worker:
        found = worker.run_function(workflows.list_passes)
    if as_json:
        show_json({"passes": [asdict(each) for each in found]})
        return
    rows = [
        (
            info.name,
            info.kind if info.default else f"{info.kind}, opt-in",
            info.summary,
            ", ".join(f"{key}={value}" for key, value in info.options.items()),
        )
        for info in found
    ]
    show_table(("Pass", "Kind", "What it does", "Options"), rows)
