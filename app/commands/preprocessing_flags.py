"""The flags of `edit` that fold an image's preprocessing into the model."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from typer import Option

from onnxscope.app.commands.options import Group
from onnxscope.engine.records.errors import UsageError
from onnxscope.engine.records.inputs import ChannelOrder, InputOptions
from onnxscope.engine.records.steps import OptionValue, PassChoice


@dataclass(frozen=True)
class Pixels:
    """The format of the pixels that the edited model takes. Their mean and scale come from the input options."""

    options: dict[str, OptionValue]
    order: ChannelOrder | None

    def edit(self, inputs: InputOptions) -> PassChoice:
        options = dict(self.options)
        if self.order not in (None, inputs.channel_order):
            options["swap_channels"] = True
        if inputs.mean:
            options["mean"] = inputs.mean
        if inputs.scale:
            options["scale"] = inputs.scale
        return PassChoice("fold-preprocessing", options)


def _flag(name: str, metavar: str, description: str) -> Any:
    return Option(name, metavar=metavar, help=description, rich_help_panel="Image preprocessing, folded in first")


def _pixels(
    fold: Annotated[
        bool, _flag("--fold-preprocessing", "", "Take pixels, and apply --mean and --scale inside the model.")
    ] = False,
    pixel_input: Annotated[str | None, _flag("--pixel-input", "NAME", "The image input, if there are several.")] = None,
    pixel_type: Annotated[
        Literal["uint8", "float32"] | None, _flag("--pixel-type", "uint8|float32", "The default is uint8.")
    ] = None,
    pixel_layout: Annotated[
        Literal["nhwc", "nchw"] | None, _flag("--pixel-layout", "nhwc|nchw", "The default is the model's layout.")
    ] = None,
    pixel_order: Annotated[
        ChannelOrder | None, _flag("--pixel-order", "rgb|bgr", "The default is the model's, which is --channel-order.")
    ] = None,
) -> Pixels | None:
    given = {"input": pixel_input, "type": pixel_type, "layout": pixel_layout}
    options: dict[str, OptionValue] = {name: value for name, value in given.items() if value}
    if fold:
        return Pixels(options, pixel_order)
    if options or pixel_order:
        raise UsageError("The --pixel flags go with --fold-preprocessing.")
    return None


Preprocessing = Annotated[Pixels | None, Group(_pixels)]
