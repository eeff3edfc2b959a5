"""The reader of plain lines gives Python's own floats, or gives up."""

import random
from decimal import Decimal

import numpy as np
import pytest

from gpukm.backends.cpu.blocks import frozen
from gpukm_kernels.cpu import decimals


def parsed(line, roles=(0,)):
    text, out = frozen(np.frombuffer(f"{line}\n".encode(), np.uint8)), np.zeros((1, 1))
    is_read = decimals.parse(
        text, ord(","), ord("."), np.array(roles), out, np.empty(len(text), np.uint8), np.zeros(2, np.int32)
    )
    return out.item() if is_read else None


@pytest.mark.parametrize("spell", [repr, "{:.6f}".format, "{:.18e}".format, "{:.9G}".format, "{:.17g}".format])
def test_usual_numbers_are_read_exactly(spell):
    rng = np.random.default_rng(0)
    for cell in map(spell, (rng.standard_normal(20_000) * 10.0 ** rng.integers(-12, 9, 20_000)).tolist()):
        assert parsed(cell).hex() == float(cell).hex()


def test_numbers_near_a_tie_are_exact_or_left_alone():
    rng, read = random.Random(0), 0
    for _ in range(20_000):
        low = rng.uniform(1, 2) * 2.0 ** rng.randint(-140, 64)
        cell = f"{(Decimal(low) + Decimal(np.nextafter(low, np.inf).item())) / 2:.{rng.randint(15, 19)}e}"
        assert parsed(cell) in (None, float(cell))
        read += parsed(cell) is not None
    assert read > 10_000


@pytest.mark.parametrize(
    "line",
    ["", "-", ".", "e5", "1e", "1e+", "1.2.3", "1 ", "0x1", "1e999", "9007199254740993", "2" * 20, "1,", "1\r\r"],
)
def test_anything_else_is_left_alone(line):
    assert parsed(line) is None


def test_roles():
    roles = decimals.SKIPPED, 0, decimals.BLANK
    assert [parsed(line, roles) for line in ("a b,-.5,\r", "a,1,2", "a,1", "a\r,1,")] == [-0.5, None, None, None]
