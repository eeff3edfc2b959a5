"""The screen's error bound: what a score proves about a true distance. `docs/how-it-works.md` derives it."""

import math

import numpy as np

from gpukm_kernels.scalar.primitives import Lane, greater, lesser, multiply_add, sqrt, where

CODE_LENGTH = 32000.0
"""The length of a code before rounding. Its elements fit int16, and its dot products int32, with 1% to spare."""
SMALLEST_SCALE = 2.0**-60
"""Keeps products of scales clear of float32 underflow. It is also the absolute margin on every bound."""
BOX = 2.0**50
"""Coordinates are clamped to ±BOX, which keeps their squares finite and never lengthens a distance."""
TRUSTED = 2.0**30
"""An upper bound above this may involve a clamped coordinate, so it counts as infinite."""
FAR = 2.0**60
"""The distance of a padding slot, and the largest lower bound."""
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21
"""Factors that cover a few float32 roundings."""

CANCELLATION, RELATIVE = 3.2 * 2.0**-21, 2.0**-19
"""What float32 rounding does to an expanded score: a share of the row's squared length, and of the distance."""
_ZERO, _ONE, _UP, _LENGTH, _TRUSTED, _INFINITY = np.array([0, 1, UP, CODE_LENGTH, TRUSTED, np.inf], np.float32)

type Slack = tuple[float, float, float, float, float]
"""Bounds on each source of error, for one block of rows and one set of centres:

- cancellation: on rounding in a score, for each unit of the row's squared scale.
- relative: on the errors that are proportional to the distance, such as the slot packed into a score.
- row: on the distance between a row and its code, for each unit of its scale.
- centre: on the distance between a centre and its code, for each unit of the code's length.
- centre_cap: on that distance for any centre.
"""


def slack(
    row_residual: float, centre_residual: float, centre_scale: float, cancellation: float, relative: float
) -> Slack:
    """Build the bound from the longest rounding residuals that coding measured, and the centres' largest scale."""
    row, centre = 1.01 * row_residual + 0.02, 1.01 * centre_residual + 0.02
    share = 1.04 * centre / (CODE_LENGTH - centre) * (1 + row / CODE_LENGTH)
    return cancellation * (CODE_LENGTH + row) * (CODE_LENGTH + row), relative, row, share, centre * centre_scale


def _coding_error(distance: Lane, scale: Lane, slack: Slack) -> Lane:
    _, _, row, centre, centre_cap = slack
    centre_length = multiply_add(scale, _LENGTH, distance)
    return multiply_add(scale, row, lesser(centre_length * centre, centre_cap))


def at_least(score: Lane, scale: Lane, slack: Slack) -> Lane:
    """A lower bound on the distance from a row of this scale to any centre with this score or more."""
    cancellation, relative, _, _, _ = slack
    coded = sqrt(greater(score - scale * scale * cancellation, _ZERO)) * (_ONE - relative)
    return coded - _coding_error(coded, scale, slack)


def at_most(score: Lane, scale: Lane, slack: Slack) -> Lane:
    """An upper bound on the distance from a row of this scale to the centre with this score."""
    cancellation, relative, _, _, _ = slack
    coded = sqrt(greater(score, _ZERO) + scale * scale * cancellation) * (_ONE + relative)
    bound = coded + _coding_error(coded, scale, slack)
    return where(bound < _TRUSTED, bound, _INFINITY)


def score_limit(distance: Lane, scale: Lane, slack: Slack) -> Lane:
    """The highest score that a centre within `distance` of a row can have."""
    cancellation, relative, _, _, _ = slack
    coded = (distance + _coding_error(distance, scale, slack)) * (_ONE + relative + relative)
    return coded * coded + scale * scale * cancellation


def rival_limit(upper: Lane, scale: Lane, slack: Slack, radius: float) -> Lane:
    """A centre whose `at_least` is above this is farther than the one whose `at_most` is `upper`.

    No centre is longer than `radius`. Where that is little, the row's own error moves both distances almost alike.
    """
    own = scale * slack[2]
    return (upper - (own + own) * (_ONE - radius / greater(upper - own, radius))) * _UP


def reference_at_least(squared: float, unit: float) -> float:
    """A lower bound in the frame, from a reference distance."""
    distance = math.sqrt(squared) * unit * DOWN - SMALLEST_SCALE
    return distance if distance < FAR else FAR


def reference_at_most(squared: float, unit: float) -> float:
    """An upper bound in the frame, from a reference distance."""
    return math.sqrt(squared) * unit * UP + SMALLEST_SCALE
