"""Memory and Ctrl-C, on large inputs."""

import pytest

pytestmark = pytest.mark.slow
PEAK = """
import resource, numpy as np, gpukm
rows = np.random.default_rng(0).random(({n}, {d}))
job = lambda X: {job}
job(rows[:3000])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with gpukm.limits(memory="1GB"):
    assert job(rows)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
INTERRUPTED = """
import os, signal, threading, time, numpy as np, gpukm
rows = np.random.default_rng(0).random(({n}, {d}))
job = lambda X: {job}
job(rows[:3000])
threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
began = time.monotonic()
try:
    while True:
        job(rows)
except KeyboardInterrupt:
    print(time.monotonic() - began - 1.5)
"""


@pytest.mark.parametrize(
    ("n", "d", "job"),
    [
        (60_000, 2, "not gpukm.DBSCAN(2).fit_predict(X).any()"),
        (60_000, 12, "not gpukm.DBSCAN(4).fit_predict(X).any()"),
        *((80_000, 2, f"gpukm.linkage(X, {method!r})[-1, 3] == len(X)") for method in ("ward", "single", "centroid")),
        (60_000, 2, "len(set(gpukm.OPTICS().fit(X).ordering_)) == len(X)"),
        (200_000, 4, "gpukm.KMedoids(20).fit(X).converged_"),
    ],
)
def test_memory_is_linear(n, d, job, python):
    assert 1024 * int(python(PEAK.format(n=n, d=d, job=job)).stdout) < 1500 * n


@pytest.mark.parametrize(
    ("n", "d", "job"),
    [
        *((150_000, 16, f"gpukm.linkage(X, {method!r})") for method in ("ward", "single")),
        (50_000, 16, "gpukm.linkage(X, 'centroid')"),
        (12_000, 16, "gpukm.linkage(X, 'average')"),
        (60_000, 16, "gpukm.OPTICS().fit(X)"),
        (1_000_000, 7, "gpukm.DBSCAN(0.15).fit(X)"),
    ],
)
def test_ctrl_c_is_heard_within_a_second(n, d, job, python):
    assert float(python(INTERRUPTED.format(n=n, d=d, job=job)).stdout) < 1
