"""What the algorithms ask of a backend: operations on one block of rows.

Every result that K-means uses is defined by the reference distance and by exact sums, so all backends give the same
bits. Centres are C-contiguous float64 [k, d], labels int32 and distances squared.

Arrays with an entry for each row are the backend's own. They have NumPy's arithmetic, `minimum`, `maximum` and `>`,
and `np.asarray` brings one to the host. Everything about centres is small, and is NumPy on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from gpukm.sources import Array, Block, Source, Space
from gpukm.sums import Grid, Tally
from gpukm_kernels.scalar.metrics import Formula

MOST_CANDIDATES, SEEDS_TOGETHER = 16, 32
"""The most columns and rows of the lots that a seeder is given."""


class Extent(NamedTuple):
    """Bounds on the magnitudes of some non-zero values."""

    smallest: float
    largest: float
    digits: int
    """No value has more significant bits than this."""


class Update(NamedTuple):
    """The centres after one Lloyd update."""

    centres: Array
    """Perhaps the backend's own array, which lasts until the update after the next."""
    shifts: Array
    """How far each has moved, squared."""


class Stops(NamedTuple):
    """Where a run of updates ends."""

    most: int
    few_moved: int = -1
    """After one that moves at most this many rows."""
    least_shift: float = 0.0
    """Before one whose summed squared shift is at most this."""


class Hurried(NamedTuple):
    updates: int
    centres: Array
    n_moved: int
    next_update: Update | None = None


class Effort(NamedTuple):
    """For benchmarks: the screen's multiply-adds, and the traffic with memory."""

    products: float
    bytes: float


class Tracker(Protocol):
    """Each row's nearest centre, kept up to date as k centres move."""

    def aim(self, centres: Array) -> None:
        """Begin a pass, which must then assign every block."""

    def assign(self, block: Block, weights: Array | None, grid: Grid, sums: Tally) -> None:
        """Update the block's labels, and move the rows that changed between their sums."""

    def conclude(self, words: Array, grid: Grid) -> tuple[int, Update | None]:
        """End a pass, given the sums of all the rows. Returns how many moved, and perhaps the next update.

        A backend may offer the update to spare the sums a trip to the host, if no cluster or quotient needs care.
        """

    def hurry(self, grid: Grid, sums: Tally, stops: Stops) -> Hurried | None:
        """Make whole updates, with the same results, where that is faster than one pass at a time.

        It stops before one that needs care. It is asked only by a process that is alone, and not in the cosine space.
        """

    def labels(self, block: Block) -> Array: ...

    def remote(self, block: Block, squared: float) -> Array | None:
        """A few of the block's rows, among which are all that lie this far from their centres. Or None for all."""

    def effort(self) -> Effort:
        """The last pass's, on codes and bounds."""


class Seeder(Protocol):
    """Each row's distance to the nearest of a growing set of seeds. Its product with the weight is the *potential*."""

    def draw(self, uniforms: Array) -> Array:
        """A row for each uniform number, in proportion to potential, or no rows if none has any."""

    def add_best(self, candidates: Array) -> int:
        """Add the candidate that removes the most potential, and return its index."""

    def hurry(self, lots: Array) -> Array | None:
        """Draw and add for each row of lots, where that is faster in one go. Returns the seeds' rows."""


class Index(Protocol):
    """A source, cut into blocks and prepared for repeated searches within the memory allowed."""

    blocks: list[Block]
    """As the source gave them. `each` passes them in the backend's arrays."""
    held: int
    """The bytes that it keeps between passes, under the memory limit."""

    def each[T](self, function: Callable[[Block], T]) -> list[T]:
        """Apply a function to every block, perhaps to several at once."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array for results, in the memory that the source's rows are in."""

    def prepare(self, block: Block) -> Extent:
        """Read a block for the first time, and refuse values that are not finite."""

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        """A function that labels a block, prepared or not, and keeps nothing."""


class Measure(NamedTuple):
    """How the distances between two sets of rows are computed. `scalar/metrics.py` names the parts."""

    form: int
    formula: Formula
    origin: Array
    """float64, with an entry for each column of the form. It is taken from each row before rounding to `dtype`."""
    dtype: type[Any]
    """Of the arithmetic."""

    @property
    def is_squared(self) -> bool:
        """Whether its totals are squared Euclidean distances that may have to be measured again."""
        return self.formula.floor > 0


Purpose = Literal["fill", "search", "fold"]


class Tiling(NamedTuple):
    """The rows of X in a block, and of Y in a strip."""

    block_rows: int
    strip_rows: int
    shuffles: bool = False
    """Whether a search wants each strip's rows out of their order."""


class Strip(Protocol):
    """Some rows of Y, prepared for blocks of X. Both come as the user gave them, on the host or the device."""

    def distances(self, values: Array) -> Array:
        """[block][strip], as the backend's array."""

    def fill(self, values: Array, out: Array, first: int) -> None:
        """Put those in the columns from `first` on of `out`, a float array on the host or the device."""


Search = Callable[[Array, Array, Array], None]
"""search(values, keys, ids) offers a strip's rows to the heaps [block][neighbours] of a block. See `scalar/heap.py`."""
Marker = Callable[[Array], Array]
"""It gives a block's int16 words on the host, with a bit for each row of a strip, lowest first, padded with zeros."""


class Backend(Protocol):
    name: str
    threads: int
    """How many blocks may be worked on at once."""
    chunk_values: int
    """How many to put through several operations together."""

    def run[T](self, job: Callable[[], T], repeatable: bool = True) -> T:
        """Do a job that uses this backend. If memory runs out, a repeatable one is begun again in smaller blocks."""

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> Index:
        """An index for searches among about k centres, that leaves `reserved` bytes of the memory limit to others."""

    def tracker(self, index: Any, centres: Array) -> Tracker:
        """A tracker over one of this backend's indexes."""

    def seeder(self, index: Any, first: Array, weights: Array) -> Seeder:
        """A seeder over one of this backend's indexes."""

    def ceilings(self, index: Any) -> Effort:
        """What the machine can do in a second at best, measured, with the kind of product that this index uses."""

    def tiling(self, n: int, m: int, measure: Measure, purpose: Purpose) -> Tiling:
        """For n rows against m, within the memory allowed."""

    def each[S, T](self, function: Callable[[S], T], items: Sequence[S]) -> list[T]:
        """Apply a function to every item, perhaps to several at once."""

    def strip(self, values: Array, measure: Measure) -> Strip: ...

    def search(self, values: Array, ids: Array, measure: Measure, n: int) -> Search:
        """For n rows in all, among these, which have int64 ids. A squared measure's keys are reference distances."""

    def marker(self, values: Array, measure: Measure, limit: float) -> Marker:
        """For the keys of a search that are at most `limit`."""

    def fold(self, distances: Array, segments: Array, labels: Array, notes: Array) -> None:
        """Sum each row by the host's segments [count][3], into its notes. See `scalar/silhouette.py`."""

    def sum_down(self, distances: Array, segments: Array, bounds: Array | None = None) -> Array:
        """float64 [columns][count]: each column's sums over these segments of the rows.

        Given the host's bounds [rows][2], a term is how far past its row's first bound it goes, up to the second.
        """

    def centred(self, rows: Array, origin: Array, dtype: type[Any]) -> Array:
        """Converted rows less the origin, with a last column of ones, in this dtype or a wider one."""

    def multiply(self, a: Array, b: Array) -> Array:
        """a @ b, on the host. Each is one of the backend's matrices, its `.T`, or a host matrix."""

    def memberships(self, squares: Array, m: float, pulling: bool, weights: Array | None) -> Array:
        """See `cpu/algebra.py`. The squared distances are used up."""

    def count_common(self, bitsets: Array, itemsets: Array) -> Array:
        """On the host: for each of its int32 rows of items, the bits that all their bitsets have."""

    def hold(self, values: Array) -> Array:
        """Rows that many passes will read, in the backend's memory if there is room."""

    def own(self, array: Array) -> Array:
        """A host array as one of the backend's, which may share its memory."""

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array: ...

    def convert(self, values: Array, space: Space) -> Array:
        """Rows of any dtype and layout, as contiguous floats in the space. The operations below take these."""

    def largest(self, rows: Array) -> float:
        """The largest magnitude, which is not finite if any value is not."""

    def blank_rows(self, values: Array, space: Space) -> Array:
        """The numbers, on the host, of the rows that have no direction in a cosine space."""

    def zero_labels(self, n: int) -> Array: ...

    def ones(self, n: int) -> Array: ...

    def take(self, table: Array, labels: Array) -> Array:
        """table[labels], for an int32 or float64 table."""

    def leaders(self, keys: Array, m: int, floor: float) -> tuple[Array, Array]:
        """The numbers and keys, on the host, of rows that reach `floor`. Any below the m-th may be left out."""

    def distances(self, rows: Array, centres: Array, roots: Array | None = None) -> Array:
        """float64 [rows, k]. Given `roots`, a contiguous float array, their square roots go there instead."""

    def residuals(self, rows: Array, centres: Array, labels: Array) -> Array:
        """float64 [rows]: from each row to its own centre."""

    def new_sums(self, k: int, d: int, grid: Grid, threads: int) -> Tally:
        """Zeroed sums of rows: int64 [k, words, d + 1 or more], where column d holds the weight."""

    def add_rows(self, rows: Array, weights: Array | None, after: Array, grid: Grid, words: Array) -> None:
        """Add weighted rows to the sums that their labels name."""

    def new_totals(self, k: int, grid: Grid, threads: int) -> Tally:
        """Zeroed sums of terms: int64 [copies, k, words], whose copies are to be added."""

    def add_terms(self, terms: Array, labels: Array, grid: Grid, words: Array) -> None:
        """Add non-negative terms to the totals that their labels name."""

    def uniforms(self, key: int, block: Block) -> Array:
        """Each row's number in a stream of float64 strictly between 0 and 1."""
