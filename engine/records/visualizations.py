"""A tensor as a visualization, which is small whatever the tensor's size."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt

VisualizationKind = Literal["image", "overlay", "channels", "top"]


@dataclass(frozen=True)
class VisualizationChoice:
    """How to visualize a tensor."""

    kind: VisualizationKind
    sample: int = 0  # among all the axes before the image's, or before the scores'
    channel: int | None = None  # an overlay's, where None is each pixel's largest; or a grid's first
    channels_last: bool = False


@dataclass(frozen=True)
class TopScore:
    index: int
    value: float
    probability: float | None  # None where NaN or infinity leaves it undefined


@dataclass(frozen=True, eq=False)
class Visualization:
    """The part of a tensor that a choice shows. Large images are sampled on a regular grid."""

    choice: VisualizationChoice
    samples: int
    channels: int  # or scores
    size: tuple[int, int] = (1, 1)  # the tensor's own height and width
    planes: npt.NDArray[np.float32] | None = None  # of an overlay or a grid: channels, height, width
    is_class_map: bool = False  # whether the plane holds the numbers of channels, and not their values
    pixels: npt.NDArray[np.uint8] | None = None  # the image, or the input under an overlay: height, width, RGB
    levels: tuple[float, float] = (0, 1)  # the values that those pixels show as black and as white
    input_name: str = ""  # of the input under an overlay
    top: tuple[TopScore, ...] = ()
    used_softmax: bool = False  # for the probabilities, since the scores did not sum to 1


@dataclass(frozen=True, eq=False)
class VisualizationOffer:
    """The ways to visualize a tensor."""

    choices: tuple[VisualizationChoice, ...] = ()  # one of each kind that its shape allows
    first: Visualization | None = None  # the one that fits best; None if its plain values do
