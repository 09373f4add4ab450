"""Chooses between the commands and the window."""

import os
import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from onnxscope.app.commands.command import command
from onnxscope.app.commands.help import CommandsByJob, CommandWithExample
from onnxscope.app.commands.terminal import say, warn
from onnxscope.app.display import why_no_window
from onnxscope.engine.graph.collector import never_collected
from onnxscope.resources import SAMPLES

# By job, each command with the arguments of its example.
_JOBS: dict[str, dict[str, str]] = {
    "See what is in a model": {
        "info": "model.onnx",
        "render": "model.onnx -o graph.svg",
        "diff": "model.onnx faster.onnx",
    },
    "Run it, and find where time and memory go": {
        "run": "model.onnx --input photo.jpg -o outputs.npz",
        "profile": "model.onnx --backend onnxruntime",
        "generate": 'language-model --prompt "The model"',
        "compare": "model.onnx faster.onnx",
    },
    "Make it smaller and faster": {
        "optimize": "model.onnx -o faster.onnx",
        "quantize": "model.onnx -o int8.onnx --input samples",
        "edit": "model.onnx -o renamed.onnx --rename image=pixels",
        "passes": "",
    },
    "Check its results": {
        "verify": "model.onnx --against faster.onnx",
        "reduce": "model.onnx -o report --backend onnxruntime",
    },
    "Set up this machine": {
        "doctor": "",
        "adapters": "",
        "desktop": "",
    },
}
COMMANDS = tuple(name for commands in _JOBS.values() for name in commands)
# Every other command's module in this package has the command's name.
_MODULES = {"adapters": "listings", "passes": "listings"}


def application_with(names: Collection[str]) -> typer.Typer:
    """Returns the program with these commands. It imports no others, since each one adds to the time to start."""
    application = typer.Typer(
        cls=CommandsByJob,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
        subcommand_metavar="[FILE] | COMMAND [ARGS]...",
        epilog="onnxscope COMMAND --help lists a command's options.",
    )
    application.callback()(_options)
    for job, commands in _JOBS.items():
        for name, arguments in commands.items():
            if name in names:
                module = import_module(f"{__package__}.{_MODULES.get(name, name)}")
                example = f"onnxscope {name} {arguments}".strip()
                register = application.command(cls=CommandWithExample, rich_help_panel=job, epilog=example)
                register(command(getattr(module, name)))
    return application


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # It takes a while to import.

        say(f"onnxscope {version('onnxscope')}")
        raise typer.Exit


def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A profiler and visualizer for ONNX models. With no command it opens the window, on FILE if one is given."""


def _open_window(file: Path | None) -> int:
    reason = why_no_window()
    if reason is None:
        with never_collected():
            from onnxscope.app.window.launch import launch

        return launch(file)
    if file is not None:
        warn(f"The window cannot open: {reason} Without it, try: onnxscope profile {file}", "error", "bold red")
        return 2
    warn(f"The window cannot open: {reason} Here is a sample's profile instead; --help lists the commands.", "note")
    application = application_with(["profile"])
    status = application(["profile", str(SAMPLES[0].path), "--passes", "default"], standalone_mode=False)
    return int(status or 0)


def _names_a_file(argument: str) -> bool:
    if argument.startswith("-") or argument in COMMANDS:
        return False
    # A bare word that is no file is more likely a mistyped command.
    return os.path.exists(argument) or bool(Path(argument).suffix) or os.sep in argument


def dispatch(arguments: list[str]) -> None:
    """Opens the window if there is no argument or only a file, and otherwise runs a command."""
    if not arguments:
        sys.exit(_open_window(None))
    if len(arguments) == 1 and _names_a_file(arguments[0]):
        sys.exit(_open_window(Path(arguments[0])))
    # Help and the advice on a mistyped command need them all.
    application = application_with(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    application(arguments, prog_name="onnxscope")
