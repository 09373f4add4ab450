"""Prepares the heads of GroupQueryAttention in one dispatch: norms, rotary embedding, and the KV cache's new rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.engine.gpu.builder import Builder, Parameter
from onnxscope.engine.gpu.tensors import Tensor

# Each thread of a row sums the whole row for its norm, so few threads share one where there are many rows.
_LANES_WITH_NORM = 8


@dataclass(frozen=True)
class Role:
    """The queries, the keys or the values."""

    name: str  # "q", "k" or "v"
    source: Tensor  # [batch, length, width]
    first_column: int
    result: Tensor  # [batch, heads, rows, size]
    past: Tensor | None = None  # is the result itself where the cache grows in place
    norm: Tensor | None = None
    epsilon: float = 0.0

    @property
    def is_in_place(self) -> bool:
        return self.past is self.result


@dataclass(frozen=True)
class Rotation:
    """The rotary embedding."""

    cos: Tensor
    sin: Tensor
    positions: Tensor | None
    interleaved: bool


@dataclass(frozen=True)
class Sequences:
    """What all roles share."""

    last: Tensor  # the position of each sequence's last key
    is_first_prompt: bool
    capacity: int
    past: int
    rotation: Rotation | None
    is_windowed: bool = False  # whether the caches keep only the latest `capacity` positions


def prepare_heads(k: Builder, q: Role | None, keys: Role, values: Role, sequences: Sequences) -> None:
    """Writes each role's result. A device with few bindings may need a dispatch for each."""
    groupings = [[[keys, values]], [[keys], [values]]]
    if q is not None:
        groupings = [[[q, keys, values]], [[q, values], [keys]], [[q], [keys], [values]]]
    limit = k.capabilities.storage_bindings
    fitting = (each for each in groupings if all(_bindings(roles, sequences) <= limit for roles in each))
    for roles in next(fitting, groupings[-1]):
        _dispatch(k, roles, sequences)


def _bindings(roles: Sequence[Role], sequences: Sequences) -> int:
    count = len(_inputs(roles, sequences)) + len(roles)
    return count + 1 if _checks_angles(roles, sequences) else count


def _checks_angles(roles: Sequence[Role], sequences: Sequences) -> bool:
    """The keys have the queries' angles, so checking those is enough."""
    return sequences.rotation is not None and any(role.name == "q" for role in roles)


def _source_name(role: Role, roles: Sequence[Role]) -> str:
    """Roles that lie side by side in one tensor share its binding."""
    return next(each.name for each in roles if each.source is role.source)


def _inputs(roles: Sequence[Role], sequences: Sequences) -> dict[str, Tensor]:
    inputs: dict[str, Tensor | None] = {"last": sequences.last}
    for role in roles:
        inputs[_source_name(role, roles)] = role.source
        inputs[f"{role.name}_norm"] = role.norm
        if role.past is not None and role.past.size and not role.is_in_place:
            inputs[f"{role.name}_past"] = role.past
    rotation = sequences.rotation
    if rotation is not None and any(role.name != "v" for role in roles):
        inputs |= {"cos": rotation.cos, "sin": rotation.sin, "positions": rotation.positions}
    return {name: tensor for name, tensor in inputs.items() if tensor is not None}


def _dispatch(k: Builder, roles: Sequence[Role], sequences: Sequences) -> None:
    batch, length, _ = roles[0].source.shape
    size = roles[0].result.shape[3]
    parameters: dict[str, Parameter] = {
        "length": length,
        "size": size,
        "capacity": sequences.capacity,
        "past": sequences.past,
        "is_first_prompt": int(sequences.is_first_prompt),
        **_rotation_parameters(sequences),
    }
    threads = 0
    moved = 0
    for role in roles:
        _, heads, rows, _ = role.result.shape
        if role.is_in_place:
            rows = length
        lanes = _LANES_WITH_NORM if role.norm is not None and length > 1 else size
        own: dict[str, Parameter] = {
            "threads": batch * heads * rows * lanes,
            "lanes": lanes,
            "rows": rows,
            "heads": heads,
            "stride": role.source.shape[2],
            "first": role.first_column,
            "epsilon": float(role.epsilon),
        }
        parameters |= {f"{role.name}_{name}": value for name, value in own.items()}
        threads += batch * heads * rows * lanes
        moved += 2 * batch * heads * rows * size * role.result.dtype.itemsize
    k.dispatch(
        "group_query_heads",
        _inputs(roles, sequences),
        {f"{role.name}_out": role.result for role in roles},
        parameters,
        threads=threads,
        workgroup=64,
        checks_indices=_checks_angles(roles, sequences),
        variant="heads and KV cache",
        # It touches only the new rows of a cache that grows in place, and of the tables of angles.
        moved_bytes=moved,
        roles=tuple((role.name, _source_name(role, roles), role.is_in_place) for role in roles),
        windowed=sequences.is_windowed,
        interleaved=sequences.rotation is not None and sequences.rotation.interleaved,
    )


def _rotation_parameters(sequences: Sequences) -> dict[str, Parameter]:
    rotation = sequences.rotation
    if rotation is None:
        return {}
    angles, pairs = rotation.cos.shape
    parameters: dict[str, Parameter] = {"angles": angles, "pairs": pairs}
    positions = rotation.positions
    if positions is None:
        return parameters
    if sequences.is_first_prompt or positions.ndim < 2:
        # Every sequence counts on from the very first position.
        return {**parameters, "position_stride": [0, 0], "position_step": 1}
    batch, length = positions.shape
    return {**parameters, "position_stride": [length if batch > 1 else 0, int(length > 1)], "position_step": 0}
