"""The ways to divide a GEMM among threads, and which of them suits a shape."""

from dataclasses import dataclass

from onnxscope.engine.gpu.tensors import ceil_div, round_up

# Longer sums are cut into parts, which keeps them precise and within the drivers' limit on loops.
_MAX_SUM_LENGTH = 16384
# Cards have 20 to 170 compute units, and each of those needs a workgroup at least.
_ENOUGH_WORKGROUPS = 96
# A shorter part of a sum does not pay for writing its result and reading it again.
_MIN_PART_LENGTH = 64
_MAX_PARTS = 16
# Up to this many rows, a GEMM takes as long as reading B does, and tiles would be mostly empty.
_MAX_VECTORS = 8
# On a CPU, a tile of 16 or 32 rows costs as much when it is nearly empty.
_MAX_SINGLE_ROWS = 4


@dataclass(frozen=True)
class Tiling:
    """How a GEMM's result is divided among threads.

    A workgroup has row_lanes × quad_lanes × k_lanes threads, and each sums rows × quads vectors of four columns.
    """

    name: str
    row_lanes: int
    quad_lanes: int
    rows: int
    quads: int
    k_lanes: int = 1  # the threads that share each sum
    shared: bool = False  # the tiles of A and B pass through workgroup memory

    @property
    def lanes(self) -> int:
        return self.row_lanes * self.quad_lanes * self.k_lanes

    @property
    def tile_rows(self) -> int:
        return self.row_lanes * self.rows

    @property
    def tile_quads(self) -> int:
        return self.quad_lanes * self.quads

    @property
    def cooperates(self) -> bool:
        """Whether a workgroup's threads exchange values, as those meant for cards do."""
        return self.shared or self.k_lanes > 1

    @property
    def workgroup_bytes(self) -> int:
        if self.shared:
            return 16 * 16 * (self.row_lanes + 1) * (self.rows // 4 + 1)
        return 16 * self.lanes if self.cooperates else 0

    def tiles(self, m: int, n: int) -> int:
        """The tiles that cover an m × n result."""
        return ceil_div(m, self.tile_rows) * ceil_div(n, 4 * self.tile_quads)

    def covered(self, m: int, n: int) -> int:
        """The elements in those tiles, with the ones past the result's edges."""
        return self.tiles(m, n) * self.tile_rows * 4 * self.tile_quads


LARGE_WORKGROUP_TILES = Tiling("large workgroup tiles", 16, 16, 8, 1, shared=True)
WORKGROUP_TILES = Tiling("workgroup tiles", 16, 16, 4, 1, shared=True)
SMALL_WORKGROUP_TILES = Tiling("small workgroup tiles", 8, 8, 4, 1, shared=True)
MATRIX_VECTOR = Tiling("matrix-vector", 1, 1, 1, 1, k_lanes=64)
MATRIX_FOUR_VECTORS = Tiling("matrix-vector, four rows", 1, 1, 4, 1, k_lanes=64)
# For a B whose rows are contiguous, as an activation's are.
WIDE_MATRIX_VECTOR = Tiling("matrix-vector, wide", 1, 8, 1, 1, k_lanes=16)
# A software adapter's lanes are SIMD lanes. Spread over rows, they share each load of B.
REGISTER_TILES = Tiling("register tiles", 8, 1, 4, 4)
WIDE_REGISTER_TILES = Tiling("wide register tiles", 8, 1, 2, 8)
SMALL_REGISTER_TILES = Tiling("small register tiles", 8, 8, 4, 1)
SINGLE_ROWS = Tiling("single rows", 1, 64, 1, 1)
# For a B of packed words. Spread over columns, each lane unpacks weights of its own, and all share each load of A.
NARROW_SINGLE_ROWS = Tiling("narrow single rows", 1, 16, 1, 1)
ROW_BLOCKS = Tiling("row blocks", 1, 16, 16, 1)

_WORKGROUP_TILINGS = (WORKGROUP_TILES, LARGE_WORKGROUP_TILES, SMALL_WORKGROUP_TILES)
_VECTOR_TILINGS = (MATRIX_VECTOR, MATRIX_FOUR_VECTORS, WIDE_MATRIX_VECTOR)
_REGISTER_TILINGS = (REGISTER_TILES, WIDE_REGISTER_TILES, SMALL_REGISTER_TILES, SINGLE_ROWS)
_WORD_TILINGS = (NARROW_SINGLE_ROWS, ROW_BLOCKS)
TILINGS = {each.name: each for each in (*_WORKGROUP_TILINGS, *_VECTOR_TILINGS, *_REGISTER_TILINGS, *_WORD_TILINGS)}


def software_tilings(m: int, unpacks_words: bool = False) -> list[Tiling]:
    """The tilings worth trying on a software adapter, with the default first."""
    if unpacks_words:
        return [NARROW_SINGLE_ROWS if m <= _MAX_SINGLE_ROWS else ROW_BLOCKS, WORKGROUP_TILES, *_WORD_TILINGS]
    return [SINGLE_ROWS if m <= _MAX_SINGLE_ROWS else REGISTER_TILES, WORKGROUP_TILES, *_REGISTER_TILINGS]


def hardware_tilings(batches: int, m: int, depth: int, n: int, b_runs_along_k: bool) -> list[Tiling]:
    """The tilings worth trying on a card, with the default first."""
    tiles = [_workgroup_tiling(batches, m, n), *_WORKGROUP_TILINGS, SMALL_REGISTER_TILES]
    if m > 2 * _MAX_VECTORS:
        return tiles
    vectors = [_vector_tiling(m, depth, b_runs_along_k), *_VECTOR_TILINGS, SINGLE_ROWS]
    return vectors + tiles if m <= _MAX_VECTORS else tiles + vectors


def _workgroup_tiling(batches: int, m: int, n: int) -> Tiling:
    """The largest tiles that fit the result well and still give the card enough workgroups.

    A larger tile loads less for each multiply-add.
    """
    least = SMALL_WORKGROUP_TILES.covered(m, n)
    # Large tiles take more registers, so they need several workgroups for each compute unit to hide their loads.
    # Medium ones may fall short, since split-K makes up the rest.
    for tiling, workgroups in (
        (LARGE_WORKGROUP_TILES, 4 * _ENOUGH_WORKGROUPS),
        (WORKGROUP_TILES, _ENOUGH_WORKGROUPS // 8),
    ):
        if batches * tiling.tiles(m, n) >= workgroups and tiling.covered(m, n) <= 1.25 * least:
            return tiling
    return SMALL_WORKGROUP_TILES


def _vector_tiling(m: int, depth: int, b_runs_along_k: bool) -> Tiling:
    if depth < WIDE_MATRIX_VECTOR.k_lanes:
        return SINGLE_ROWS
    if not b_runs_along_k or depth < MATRIX_VECTOR.k_lanes:
        return WIDE_MATRIX_VECTOR
    return MATRIX_VECTOR if m == 1 else MATRIX_FOUR_VECTORS


def part_counts(tiling: Tiling, tiles: int, depth: int) -> list[int]:
    """Split-K: the numbers of parts that sums of this length may be cut into, with the default first."""
    fewest = max(ceil_div(depth, _MAX_SUM_LENGTH), 1)
    if not tiling.cooperates or not tiles:
        return [fewest]
    # Threads that share a sum each need a few steps of their own.
    shortest = max(_MIN_PART_LENGTH, 8 * tiling.k_lanes)
    most = max(min(depth // shortest, _MAX_PARTS), fewest)
    wanted = ceil_div(_ENOUGH_WORKGROUPS, tiles)
    lengths = [part_length(depth, min(max(count, fewest), most)) for count in (wanted, 1, wanted // 2, 2 * wanted)]
    return [max(ceil_div(depth, length), 1) for length in lengths]


def part_length(depth: int, parts: int) -> int:
    """The steps along k in each part of a sum. Every kernel's unrolled steps divide it."""
    return round_up(max(ceil_div(depth, parts), 1), _MIN_PART_LENGTH)
