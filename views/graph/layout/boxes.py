"""What a box says, and how large it must be for that. Layout runs without Qt, so text is measured by its length."""

from collections.abc import Mapping

from onnxscope.engine.records.graph import NodeInfo, Scope, TensorInfo
from onnxscope.engine.text.shapes import format_constant
from onnxscope.engine.text.wording import printable

Size = tuple[int, int]

MIN_WIDTH = 160
LINE_HEIGHT = 20
DETAIL_HEIGHT = 13
ENTER_WIDTH = 52  # of the link into a node's bodies
_GROUP_HEIGHT = 42
_MIN_GROUP_WIDTH = 260
_MAX_WIDTH = 440
_WIDTH_STEP = 20  # Blocks whose names differ by a digit then mostly share a drawing.

# Generous averages of a character's width, and the room for all that is not the box's own text.
_TITLE_CHARACTER = 8.4
_SMALL_CHARACTER = 6.2
_TIMES_SIGN_EXTRA = 3  # Shapes are full of this wide sign.
_PADDING = 16
_BADGE_ROOM = 72


def name_within(node: NodeInfo, frame_scope: Scope) -> str:
    """A node's name without what its frame says. A module of one node has no frame, and so stays in the name."""
    name = node.name
    if frame_scope:
        _, _, name = name.rpartition("/".join(frame_scope) + "/")
    unframed = node.scope[len(frame_scope) :]
    if unframed and unframed[-1] not in name:
        return f"{unframed[-1]}/{name}"
    return name


def detail_of(node: NodeInfo, tensors: Mapping[str, TensorInfo]) -> str:
    """A node's second line. An older capture records no essentials, so its nodes list their constants."""
    if node.essentials:
        return node.essentials
    return "  ".join(format_constant(tensors[name]) for name in node.inputs if name and tensors[name].constant)


def node_size(op: str, name: str, detail: str, *, has_bodies: bool) -> Size:
    title_width = _TITLE_CHARACTER * len(op) + _SMALL_CHARACTER * len(printable(name)) + _BADGE_ROOM
    detail_width = _SMALL_CHARACTER * len(detail) + _TIMES_SIGN_EXTRA * detail.count("×")
    if has_bodies:
        detail_width += ENTER_WIDTH
    height = LINE_HEIGHT + DETAIL_HEIGHT if detail or has_bodies else LINE_HEIGHT
    return _box_width(max(title_width, detail_width)), height


def terminal_size(name: str) -> Size:
    return _box_width(_TITLE_CHARACTER * len(name)), LINE_HEIGHT


def group_size(label: str) -> Size:
    return max(_box_width(_TITLE_CHARACTER * len(label) + 14 + _BADGE_ROOM), _MIN_GROUP_WIDTH), _GROUP_HEIGHT


def _box_width(text_width: float) -> int:
    steps = -(-int(text_width + _PADDING) // _WIDTH_STEP)
    return min(max(steps * _WIDTH_STEP, MIN_WIDTH), _MAX_WIDTH)
