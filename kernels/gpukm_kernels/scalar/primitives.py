"""What each target supplies to the shared logic. These have no bodies: `bind` puts the target's in their place."""

from typing import Any

type Lane = Any
"""A number, or a vector of them that is worked on lane by lane."""


def where(condition: Lane, a: Lane, b: Lane) -> Lane:
    """`a` if the condition holds, otherwise `b`."""


def lesser(a: Lane, b: Lane) -> Lane:
    """`a` if it is less than `b`, otherwise (NaN included) `b`."""


def greater(a: Lane, b: Lane) -> Lane:
    """`a` if it is greater than `b`, otherwise (NaN included) `b`."""


def magnitude(a: Lane) -> Lane:
    """The absolute value."""


def sqrt(a: Lane) -> Lane:
    """The correctly rounded root."""


def product(a: Lane, b: Lane) -> Lane:
    """a·b in float64, rounded before anything is added to it. A GPU's compiler may fuse a plain `*` with a `+`."""


def fma(a: Lane, b: Lane, c: Lane) -> Lane:
    """a·b + c, rounded once."""


def multiply_add(a: Lane, b: Lane, c: Lane) -> Lane:
    """a·b + c, rounded once or twice, whichever is faster. Only for values that an error bound covers."""


def to_double(a: Lane) -> Lane:
    """The nearest float64."""


def to_single(a: Lane) -> Lane:
    """The nearest float32."""


def double_bits(a: Lane) -> Lane:
    """The bits of a float64, as an int64."""


def double_of(bits: Lane) -> Lane:
    """The float64 with these bits."""
