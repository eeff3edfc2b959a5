"""The screen's error bound: what a score proves about a true distance. `docs/how-it-works.md` derives it."""

from typing import NamedTuple

import numpy as np

from gpukm_kernels.compiler import inline
from gpukm_kernels.cpu.vector import Vec, greater, lesser, multiply_add, sqrt, where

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


class Slack(NamedTuple):
    """Bounds on each source of error, for one block of rows and one set of centres."""

    cancellation: float
    """On float32 rounding in a score, for each unit of the row's squared scale."""
    relative: float
    """On the errors that are proportional to the distance: the slot packed into a score, and rounding."""
    row: float
    """On the distance between a row and its code, for each unit of its scale."""
    centre: float
    """On the distance between a centre and its code, for each unit of the code's length."""
    centre_cap: float
    """On that distance for any centre."""


def slack(row_residual: float, centre_residual: float, centre_scale: float, group_bits: int) -> Slack:
    """Build the bound from the longest rounding residuals that coding measured, and the centres' largest scale."""
    row, centre = 1.01 * row_residual + 0.02, 1.01 * centre_residual + 0.02
    return Slack(
        cancellation=3.2 * 2.0**-21 * (CODE_LENGTH + row) ** 2,
        relative=2.0 ** (group_bits - 23) + 2.0**-19,
        row=row,
        centre=1.04 * centre / (CODE_LENGTH - centre) * (1 + row / CODE_LENGTH),
        centre_cap=centre * centre_scale,
    )


@inline
def _coding_error(distance: Vec, scale: Vec, slack: Slack) -> Vec:
    centre_length = multiply_add(scale, CODE_LENGTH, distance)
    return multiply_add(scale, slack.row, lesser(centre_length * slack.centre, slack.centre_cap))


@inline
def at_least(score: Vec, scale: Vec, slack: Slack) -> Vec:
    """A lower bound on the distance from a row of this scale to any centre with this score or more."""
    coded = sqrt(greater(score - scale * scale * slack.cancellation, 0.0)) * (1 - slack.relative)
    return coded - _coding_error(coded, scale, slack)


@inline
def at_most(score: Vec, scale: Vec, slack: Slack) -> Vec:
    """An upper bound on the distance from a row of this scale to the centre with this score."""
    coded = sqrt(greater(score, 0.0) + scale * scale * slack.cancellation) * (1 + slack.relative)
    bound = coded + _coding_error(coded, scale, slack)
    return where(bound < TRUSTED, bound, np.inf)


@inline
def score_limit(distance: Vec, scale: Vec, slack: Slack) -> Vec:
    """The highest score that a centre within `distance` of a row can have."""
    coded = (distance + _coding_error(distance, scale, slack)) * (1 + 2 * slack.relative)
    return coded * coded + scale * scale * slack.cancellation


@inline
def reference_at_least(squared: float, unit: float) -> float:
    """A lower bound in the frame, from a reference distance."""
    distance = np.sqrt(squared) * unit * DOWN - SMALLEST_SCALE
    return distance if distance < FAR else FAR


@inline
def reference_at_most(squared: float, unit: float) -> float:
    """An upper bound in the frame, from a reference distance."""
    return np.sqrt(squared) * unit * UP + SMALLEST_SCALE
