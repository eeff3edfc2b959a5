"""How each call's time and peak memory grow from a usual size to ten times the rows."""

import time
import tracemalloc
import warnings

from jobs import JOBS
from shapes import Shape

USUAL = {
    200_000: "updates, default fit, mini-batch, predict, score, transform, distances, nearest, sweep, calinski, "
    "davies, KMedians, FuzzyCMeans, BisectingKMeans, PCA, apriori",
    20_000: "KMedoids, DBSCAN",
    4000: "silhouette, linkage, OPTICS",
    1000: "Isomap",
}


def cost(job, n):
    run, times = JOBS[job][1](Shape(n, 32, 16, "float32", "C", "clustered", seed=4))["gpukm"], []
    for _ in range(3):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


warnings.simplefilter("ignore")
for n, jobs in USUAL.items():
    for job in jobs.split(", "):
        (seconds, peak), (more_seconds, more_peak) = cost(job, n), cost(job, 10 * n)
        growth = f"time x{more_seconds / seconds:5.1f}, memory x{more_peak / peak:5.1f}"
        print(f"{job:<16}{n:>8,} rows {seconds:7.3f} s {peak / 1e6:6.1f} MB; {growth}", flush=True)
