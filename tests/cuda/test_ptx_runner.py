"""The PTX runner: planted faults, and instruction semantics against references in Python."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import pytest
from numpy.typing import NDArray
from stand_in.ptx import Kernel, KernelError, Memory, UnsupportedPtxError

pytestmark = pytest.mark.slow


def kernel_of(body):
    """Wrap PTX that may use %t (thread), %g (its 32 bytes of the array) and %s (shared)."""
    kernel = Kernel(f"""
        .version 8.0
        .target sm_80
        .address_size 64
        .visible .entry test(.param .u64 array) {{
            .shared .align 16 .b8 tile[256];
            .reg .pred %p; .reg .b16 %h; .reg .b32 %t, %s, %r<4>; .reg .b64 %g, %d<4>;
            mov.u32 %t, %tid.x;
            ld.param.u64 %g, [array];
            mad.wide.u32 %g, %t, 32, %g;
            mov.u32 %s, tile;
            mad.lo.u32 %s, %t, 4, %s;
            {body}
            ret;
        }}""")

    def launch(threads, array, **options):
        memory = Memory()
        kernel(memory, (1,), (threads,), (np.int64(memory.map(array)),), **options)

    return launch


def run(body: str, threads: int = 64, **options: Any) -> NDArray[np.int32]:
    array = np.zeros((threads, 8), np.int32)
    kernel_of(body)(threads, array, **options)
    return array[:, 0]


MIRROR = "mad.lo.s32 %r0, %t, -8, %s; ld.shared.u32 %r1, [%r0+252]; st.global.u32 [%g], %r1;"
NO_SECOND_BARRIER = f"st.shared.u32 [%s], 0; bar.sync 0; st.shared.u32 [%s], %t; {MIRROR}"
FAULTS = [
    (NO_SECOND_BARRIER, "missing barrier"),
    (f"st.shared.u32 [%s], %t; bar.sync 0; {MIRROR} st.shared.u32 [%s], 0;", "missing barrier"),
    ("st.global.u32 [%g+32], %t;", "out-of-bounds write: offset 2048.*thread 63"),
    ("ld.global.u32 %r0, [%g+-4];", "out-of-bounds read: offset -4"),
    ("st.shared.u32 [%s+4], %t;", "out-of-bounds shared.*thread 63"),
    ("ld.global.v2.u32 {%r0, %r1}, [%g+4];", "misaligned"),
    ("st.shared.u32 [%s+2], %t;", "misaligned"),
    ("ld.shared.u32 %r0, [%s];", "unwritten"),
    (".local .b32 a[2]; st.local.u32 [a+8], %t;", "out-of-bounds write"),
    (
        "cp.async.ca.shared.global [%s], [%g], 4; cp.async.wait_group 0; ld.shared.u32 %r0, [%s];",
        "before its wait",  # The copy was never committed to a group.
    ),
    ("setp.lt.u32 %p, %t, 40; @%p bar.sync 0;", "deadlock"),
    ("setp.lt.u32 %p, %t, 32; @%p bar.sync 0; @!%p bar.sync 1;", "deadlock"),
    ("setp.lt.u32 %p, %t, 5; @%p bar.sync 0; @!%p bar.sync 0;", "deadlock"),
    ("setp.ne.u32 %p, %t, 5; @%p shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "deadlock"),
    ("again: bra again;", "endless loop"),
]


@pytest.mark.parametrize(("body", "complaint"), FAULTS)
def test_fault_is_caught(body: str, complaint: str) -> None:
    kernel = kernel_of(body)
    for order in ("forward", "reversed", 5):
        with pytest.raises(KernelError, match=complaint):
            kernel(64, np.zeros((64, 8), np.int32), order=order, max_branches=1000)


def test_barrier_makes_the_exchange_right() -> None:
    result = run(f"st.shared.u32 [%s], %t; bar.sync 0; {MIRROR}", order=1)
    assert result.tolist() == list(range(63, -1, -1))


def test_order_alone_shows_a_missing_barrier() -> None:
    orders = ("forward", "reversed", 0)
    results = {run(NO_SECOND_BARRIER, order=o, check_shared=False).tobytes() for o in orders}
    assert len(results) > 1


@pytest.mark.parametrize(
    "body",
    [
        "wgmma.fence.sync.aligned;",
        "add.sat.s32 %r0, %t, %t;",
        "mov.u32 %r0, %clock;",
        "min.f32 %r0, %t, %t, %t;",
    ],
)
def test_unknown_ptx_raises(body: str) -> None:
    with pytest.raises(UnsupportedPtxError):
        kernel_of(body)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.down.b32 %r0, %t, 3, 31, -1;", lambda t: t + 3 if t % 32 < 29 else t),
        ("shfl.sync.up.b32 %r0, %t, 3, 0, -1;", lambda t: t - 3 if t % 32 > 2 else t),
        ("shfl.sync.idx.b32 %r0|%p, %t, 2, 0x181f, -1;", lambda t: t // 8 * 8 + 2),
        ("setp.lt.u32 %p, %t, 35; vote.sync.ballot.b32 %r0, %p, -1;", lambda t: (-1, 7)[t // 32]),
        ("setp.lt.u32 %p, %t, 35; bar.red.popc.u32 %r0, 0, !%p;", lambda t: 29),
        ("bfe.s32 %r0, %t, 2, 3;", lambda t: ((t >> 2 & 7) ^ 4) - 4),
        ("sub.s32 %r0, %t, 40; shr.s32 %r0, %r0, %t;", lambda t: (t - 40) >> t),
        ("sub.s32 %r0, %t, 40; rem.s32 %r0, %r0, 7;", lambda t: math.fmod(t - 40, 7)),
        ("mul.lo.s32 %r0, %t, -5; cvt.sat.s8.s32 %r0, %r0;", lambda t: max(-5 * t, -128)),
        ("min.f32 %r0, 0f7FFFFFFF, %t;", lambda t: t),
        ("cvt.rzi.s32.f32 %r0, 0f7F000000;", lambda t: 2**31 - 1),
    ],
)
def test_instruction(body: str, expected: Callable[[int], int]) -> None:
    assert run(f"{body} st.global.u32 [%g], %r0;").tolist() == [expected(t) for t in range(64)]


def rounded(exact: Fraction, kind: type[np.floating[Any]], mode: str) -> float:
    near = kind(float(exact))
    around = [float(np.nextafter(near, kind(end))) for end in (-np.inf, near, np.inf)]
    low, high = max(x for x in around if x <= exact), min(x for x in around if x >= exact)
    return {"n": float(near), "m": low, "p": high, "z": min(low, high, key=abs)}[mode]


@pytest.mark.parametrize("mode", "nzmp")
@pytest.mark.parametrize(
    ("body", "kind", "exact"),
    [
        ("cvt.r?.f16.f64 %h, %d0; st.global.b16 [%g], %h;", np.float16, lambda a, b, c: a),
        (
            "cvt.rn.f32.f64 %r0, %d0; cvt.r?.f16.f32 %h, %r0; st.global.b16 [%g], %h;",
            np.float16,
            lambda a, b, c: Fraction(float(np.float32(a))),
        ),
        ("cvt.r?.f32.f64 %r0, %d0; st.global.b32 [%g], %r0;", np.float32, lambda a, b, c: a),
        (
            "fma.r?.f64 %d0, %d0, %d1, %d2; st.global.b64 [%g], %d0;",
            np.float64,
            lambda a, b, c: a * b + c,
        ),
    ],
)
def test_rounding(body: str, kind: Any, exact: Callable[..., Fraction], mode: str) -> None:
    rng = np.random.default_rng(0)
    array = rng.normal(size=(1024, 4)) * 2.0 ** rng.integers(-26, 12, (1024, 4))
    expected = [rounded(exact(*map(Fraction, row[:3])), kind, mode) for row in array]
    loads = "".join(f"ld.global.f64 %d{i}, [%g+{8 * i}];" for i in range(3))
    kernel_of(loads + body.replace("?", mode))(1024, array)
    assert array.view(kind)[:, 0].tolist() == expected
