"""The kernels' arguments, their memory layout and their tile sizes.

Every field is 64 bits: an `int`, a `float`, or a pointer whose alias names what it points to. A record is passed as
its fields in order. Frames, codes, slots and groups are the ideas that `cpu/records.py` describes.
"""

from typing import Annotated, Any, NamedTuple

type I32 = Annotated[Any, "int32"]
type I64 = Annotated[Any, "int64"]
type F32 = Annotated[Any, "float32"]
type F64 = Annotated[Any, "float64"]
type Varied = Annotated[Any, "varied"]
"""A pointer to the dtype that names the kernel's variant."""
type Address = Annotated[Any, "address"]
"""A pointer that the kernel handles as an integer, in inline PTX."""

THREADS = 256
"""In a thread block, for all but the screens."""
SCREEN_THREADS = 128
"""In a block of a screen, which scores this many rows at once: 32 to a warp."""
TENSOR_TILES = (32, 64, 128)
"""The centres that a variant of the tensor-core screen scores at once."""
DIRECT_TILE = 16
COMPACT_COLUMNS, COMPACT_TILE, COMPACT_BYTES = (32, 64, 128), 16, 72 << 10
"""The most columns for each variant of the one-kernel search on tensor cores, the centres that it scores at once, and
the shared memory that they may all take."""
COMPACT_THREADS = {0: 256, 32: 320, 64: 512, 128: 384}
"""In a block of each of those, and of the one by differences."""
SLAB_BYTES, STAGES = 64, 4
"""The tensor-core screen copies this much of each row at a step, into a ring of this many buffers."""
SEGMENT = 2048
"""The most rows that a thread block sorts or queues in shared memory."""
MOST_GROUPS = 32
"""A row's groups are the bits of an int32."""
CANDIDATES = 8
"""Entries for a row in doubt: a count, and the slots of up to one fewer centres."""
PEAK_CHAINS = 8

KINDS = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "b1")
"""The dtypes of `Strided`."""
OPERATIONS = ("add", "subtract", "multiply", "divide", "minimum", "maximum", "greater")
"""The NumPy functions that `combine` does."""


def ring_bytes(tile: int) -> int:
    return STAGES * (SCREEN_THREADS + tile) * SLAB_BYTES


def compact_bytes(columns: int, k: int) -> int:
    return -(-k // COMPACT_TILE) * COMPACT_TILE * (2 * columns + 8)


class Strided(NamedTuple):
    """Rows in any layout. Strides are in bytes."""

    values: Address
    kind: int
    row_stride: int
    column_stride: int
    d: int


class Listing(NamedTuple):
    """Rows 0 to n, or if n is negative, items[:count[0]], which an earlier kernel has listed."""

    items: I32
    count: I32
    n: int


class Operand(NamedTuple):
    """An array, or if that is absent, a constant."""

    values: F64
    present: int
    constant: float


class Frame(NamedTuple):
    origin: F64
    unit: float


class Codes(NamedTuple):
    values: Address
    """If `half`, float16 [rows][width] that `scale` multiplies. Otherwise float32 [rows][width], as they are."""
    scale: F32
    norm: F32
    """The squared length of scale × values, if `half`."""
    width: int
    """d, padded with zeros to a multiple of 8 if `half`."""
    half: int


class Codebook(NamedTuple):
    values: Address
    """float16 [slots][width], or float32 [slots / DIRECT_TILE][d][DIRECT_TILE]. Padding slots are zeros."""
    terms: Address
    """float32 [slots / 2][4]: for two slots, −2 times their scales, then their norms. Padding has a norm of FAR²."""
    drift: F32
    labels: I32
    peaks: I32
    """The bits of float32 maxima: each group's drift, and then `PEAK_RESIDUAL` and `PEAK_SCALE`."""
    k: int
    groups: int
    group_bits: int


PEAK_RESIDUAL, PEAK_SCALE, PEAKS = MOST_GROUPS, MOST_GROUPS + 1, MOST_GROUPS + 2
EXTENT_SMALLEST, EXTENT_LARGEST, EXTENT_RESIDUAL, EXTENTS = range(4)
"""int64 maxima of bits, from coding rows: the complement of the smallest magnitude, the largest, and ρ²."""


class Bounds(NamedTuple):
    slots: I32
    upper: F32
    lower: F32
    """[groups][stride]."""
    stride: int


class Workspace(NamedTuple):
    """Scratch for one block of rows."""

    masks: I32
    """[rows]: the groups to score, and then for a row in doubt, the groups that may hold its centre."""
    best: I64
    """[rows]: the least key so far, its group, and that group's second least score. See `screen.publish`."""
    before: I32
    """[rows]: the slot that each mover had."""
    candidates: I32
    """[rows][CANDIDATES]."""
    limits: F32
    """[rows]: for a row in doubt, the highest score that its centre can have."""
    slack: F32
    """[6]: an `error.Slack`, and a length that no centre exceeds."""
    counters: I64
    """Totals for a pass, at the places below."""


MOVED, IRREGULAR, DOUBTS, MEASURED, SCORES, RESCORES, ACCUMULATED, HALTED, COUNTERS = range(9)
"""Rows that changed cluster; means left to the host; rows in doubt; reference distances to settle them; pairs of a
row and a centre scored, with each warp's 32 rows counted as full, in the screen and again for doubts; rows added to or
taken from a sum; and whether `steer` has ended the run, after which a pass changes nothing."""
MOST_UPDATES, FEW_MOVED, MOST_MEASURED, LEAST_SHIFT, UPDATES, TOTALS = range(6)
"""An int64 *course*: where a run of updates ends, with the shift as its bits; and what it has done, which is a count of
updates and the counters' totals over all their passes but the last."""


class Sums(NamedTuple):
    """See `scalar/exact.py`."""

    words: I64
    splitters: F64
    length: int
    """Words in a sum."""
    padded: int


LOTTERY_SPAN = 256
PEAK, TICKS, STEP, CHOSEN, LOTTERY_STATE = range(5)
"""The bits of the greatest potential and of the ticks in a unit; the step's number; and its best candidate."""


class Lottery(NamedTuple):
    """The state of greedy k-means++."""

    n: int
    weights: F64
    nearest: F64
    totals: I64
    """The potential of each `LOTTERY_SPAN` rows."""
    picks: I64
    gains: I64
    """Both [candidates]."""
    seeds: I64
    """[steps]."""
    state: I64


PANEL = 64
"""Rows in a panel for measuring pairs. A thread block measures one panel of Y against `X_PANELS` of X."""
X_PANELS = {"float32": 2, "float64": 1}
DEPTH = 4
"""A panel's columns are padded to a multiple of this, so that a thread can ask for several at once."""


class Panels(NamedTuple):
    """Rows, moved to an origin, and padded with zeros to an even number of panels."""

    values: Address
    """[panels][depth][PANEL], where row r of a panel is at r % 16 × 4 + r // 16: a thread reads four rows, 16 apart."""
    norms: Varied
    """[n]: each row's squared length."""
    n: int


class Matrix(NamedTuple):
    """Distances: float32 if `single`, else float64."""

    values: Address
    single: int
    stride: int
    n: int
    m: int


PRODUCT_TILE = 4
"""The side of a thread's part of a product of matrices."""


class Factor(NamedTuple):
    """One side of such a product. Steps are in elements."""

    values: F64
    size: int
    """Of the axis that the product keeps."""
    step: int
    term_step: int


class Heaps(NamedTuple):
    """See `scalar/heap.py`."""

    keys: F64
    ids: I64
    size: int
