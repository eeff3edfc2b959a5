"""The records that the screening kernels share, and their memory layout.

The screen works on *codes*: a row, moved and scaled into a `Frame`, is stored as a float32 scale times an int16
vector. Centres are coded alike and arranged in *slots*, so that nearby centres share a tile, and a power of two of
tiles makes a *group*. Arrays with an entry for each row are padded to a multiple of `TILE` rows.
"""

from typing import NamedTuple

from gpukm_kernels.cpu.compiler import Array

TILE = 16
"""Centres in a tile, and rows in a vector of bounds."""
NARROW = 4
"""Rows of up to this many columns are padded to it."""
TOGETHER, MOST_PAIRS = 4, 12
"""Where rows are the lanes: the centres that are scored at once, and the most pairs of columns."""


class Frame(NamedTuple):
    """The screen's coordinates, (x − origin)·unit. Any frame gives the same labels; a good one leaves less doubt."""

    origin: Array
    """float64 [d, padded with zeros to a multiple of TILE]."""
    unit: float
    """A power of two."""


class Codes(NamedTuple):
    values: Array
    """int16 [rows][width], where width is d padded with zeros to NARROW, or to a multiple of the tiles' depth."""
    scale: Array
    """float32 [rows]."""
    norm: Array
    """float32 [rows]: the squared length of scale × values."""


class Packed(NamedTuple):
    """Rows that are no larger than their codes' values, which are then made again whenever they are wanted."""

    bytes: Array
    """uint8 [rows][d], or with no rows."""
    halves: Array
    """The same for float16, as int16."""
    origin: Array
    """The frame's, as float32, which holds it exactly."""
    unit: float


class Codebook(NamedTuple):
    """The centres' codes, by slot. Padding slots lie farther away than any centre can."""

    tiles: Array
    """int16 [tiles][width × TILE], laid out as `tile.py` says."""
    pairs: Array
    """int32 [slots / TOGETHER][d / 2][TOGETHER]: two columns in each. Or with none, if rows are never the lanes."""
    lines: Array
    """int16 [centres][width, padded with zeros to TILE]: the last group's. Or none, if columns are never the lanes."""
    scale: Array
    """float32 [slots]: −2 times each centre's scale."""
    norm: Array
    """float32 [slots]."""
    drift: Array
    """float32 [slots]: no less than the distance that each centre has moved since the last pass."""
    group_drift: Array
    """float32 [groups]: the largest drift in each group."""
    gaps: Array
    """float32 [groups][slots]: no more than the distance to a group's nearest centre. Or with no groups."""
    labels: Array
    """int32 [k]: the centre in each slot."""
    group_bits: int
    """A group has 2 ** group_bits slots."""


class Bounds(NamedTuple):
    """What is known of each row between passes, as distances in the frame."""

    slots: Array
    """int32 [rows]: the slot of the row's centre."""
    upper: Array
    """float32 [rows]: no less than the distance to that centre."""
    lower: Array
    """float32 [rows / TILE][groups][TILE]: no more than the distance to any other centre in each group."""


class Workspace(NamedTuple):
    """One thread's scratch, all int32."""

    doubts: Array
    """[rows + TILE]: the rows whose nearest centre the screen could not tell."""
    movers: Array
    """[rows + TILE]: the rows that are in doubt or have changed slot."""
    before: Array
    """[rows]: the slot that each mover had."""
    notes: Array
    """[fields][chunk rows + spare]: what the screen knows of the rows that it has in cache."""
    queue: Array
    """[chunk rows + spare]: the rows to score against one group."""
    firsts: Array
    """[4 × that]: their least keys."""
    seconds: Array
    """[4 × that]: their second least keys."""
    turned: Array
    """int32 [MOST_PAIRS][rows in the lanes]."""


class Panels(NamedTuple):
    """Rows, moved to an origin and padded with zeros, for measuring pairs."""

    values: Array
    """float32 or float64 [panels][d][lanes]."""
    norms: Array
    """[panels × lanes], of the same dtype: each row's squared length."""


class Heaps(NamedTuple):
    """See `scalar/heap.py`."""

    keys: Array
    ids: Array
    size: int


class Atlas(NamedTuple):
    """Centres for rows with few columns, as float32 in the frame. Nearby centres share a tile of slots.

    A slot's *rings* are tiles that hold it in lane 0, and its nearest others, ring after ring, in the other lanes.
    """

    centres: Array
    """float64 [k][d], by label."""
    labels: Array
    """int32 [k]: the centre in each slot."""
    points: Array
    """[tiles][d][TILE]. Padding lies far away, and so does a centre that repeats one with a lower label."""
    boxes: Array
    """[tiles / TILE][d][2][TILE]: the least and greatest of each tile's points."""
    rings: Array
    """[rings][k][d][TILE]. There may be no rings."""
    members: Array
    """int32 [rings][k][TILE]: the slots in each ring."""
    margins: Array
    """[rings][k][TILE]: the slot's margin, less in lane 0 a quarter of its score to any centre past this ring."""
    clock: Array
    """float64 [2]: twice the sum of each update's longest move, and how many repeated centres are hidden."""


class Sheet(NamedTuple):
    """One thread's scratch for an `Atlas`."""

    rows: Array
    """float32 [chunk × d + spare]: a chunk of rows in the frame."""
    columns: Array
    """float32 [d, padded to four][lanes]: some of those, turned."""
    leases: Array
    """float32 [chunk]."""
    tiles: Array
    """int32 [tiles + spare]: the tiles within reach of a row."""
