"""What the algorithms ask of a backend: operations on one block of rows, and `xp` for the small glue between them.

Every result here is defined by the reference distance and by exact sums, so all backends give the same bits. Centres
are always C-contiguous float64 [k, d], labels int32 and distances squared.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from gpukm.sources import Array, Block, Source, Space
from gpukm.sums import Grid, Tally

T = TypeVar("T")


class Extent(NamedTuple):
    """Bounds on the magnitudes of some non-zero values."""

    smallest: float
    largest: float
    digits: int
    """No value has more significant bits than this."""


class Tracker(Protocol):
    """Each row's nearest centre, kept up to date as k centres move."""

    def aim(self, centres: Array) -> None:
        """Begin a pass, which must then assign every block."""

    def assign(self, block: Block, weights: Array | None, grid: Grid, sums: Tally) -> int:
        """Update the block's labels, move the rows that changed between their sums, and return how many did."""

    def labels(self, block: Block) -> Array: ...


class Seeder(Protocol):
    """Each row's distance to the nearest of a growing set of seeds. Its product with the weight is the *potential*."""

    def draw(self, uniforms: Array) -> Array:
        """A row for each of up to 16 uniform numbers, in proportion to potential, or no rows if none has any."""

    def add_best(self, candidates: Array) -> int:
        """Add the candidate that removes the most potential, and return its index."""


class Index(Protocol):
    """A source, cut into blocks and prepared for repeated searches within the memory allowed."""

    blocks: Sequence[Block]
    held: int
    """The bytes that it keeps between passes, under the memory limit."""

    def each(self, function: Callable[[Block], T]) -> list[T]:
        """Apply a function to every block, perhaps to several at once."""

    def prepare(self, block: Block) -> Extent:
        """Read a block for the first time, and refuse values that are not finite."""

    def nearest(self, centres: Array) -> Callable[[Block], Array]:
        """A function that labels a block, prepared or not, and keeps nothing."""


class Backend(Protocol):
    name: str
    xp: Any
    threads: int
    """How many blocks may be worked on at once."""

    def index(self, source: Source, space: Space, k: int, reserved: int = 0) -> Index:
        """An index for searches among about k centres, that leaves `reserved` bytes of the memory limit to others."""

    def tracker(self, index: Any, centres: Array) -> Tracker:
        """A tracker over one of this backend's indexes."""

    def seeder(self, index: Any, first: Array, weights: Array) -> Seeder:
        """A seeder over one of this backend's indexes."""

    def convert(self, values: Array, space: Space) -> Array:
        """Rows of any dtype and layout, as contiguous floats in the space. The operations below take these."""

    def distances(self, rows: Array, centres: Array, roots: Array | None = None) -> Array:
        """float64 [rows, k]. Given `roots`, a contiguous float array, their square roots go there instead."""

    def residuals(self, rows: Array, centres: Array, labels: Array) -> Array:
        """float64 [rows]: from each row to its own centre."""

    def new_sums(self, k: int, d: int, grid: Grid, threads: int) -> Tally:
        """Zeroed sums of rows: int64 [k, words, d + 1 or more], where column d holds the weight."""

    def move_rows(
        self, rows: Array, weights: Array | None, before: Array | None, after: Array, grid: Grid, words: Array
    ) -> None:
        """Add weighted rows to the sums `after`, taking them out of the sums `before`."""

    def add_terms(self, terms: Array, labels: Array, grid: Grid, words: Array) -> None:
        """Add non-negative terms to int64 [k, words]."""

    def divide(self, words: Array, d: int, grid: Grid, single: bool) -> tuple[Array, int]:
        """Correctly rounded means, with NaN where a sum has no weight or is too close to call, and how many rows do."""

    def uniforms(self, key: int, positions: Array) -> Array:
        """The numbers at these int64 positions in a stream of float64 strictly between 0 and 1."""
