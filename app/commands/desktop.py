"""`desktop`: install or remove the desktop entry."""

from typing import Annotated

from typer import Option

from onnxscope.app.commands.terminal import say
from onnxscope.app.desktop_entry import describe_installation, install_desktop_entry, remove_desktop_entry


def desktop(remove: Annotated[bool, Option("--remove", help="Remove the desktop entry.")] = False) -> None:
    """On Linux, make .onnx files open with a double click."""
    if remove:
        remove_desktop_entry()
        say("The desktop entry is removed.")
    else:
        say(describe_installation(install_desktop_entry()))
