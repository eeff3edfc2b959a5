"""Where each job's time goes: the device's own clock for each kernel, through PyTorch's profiler, and the counters."""

import collections
import timeit
from unittest import mock

import shapes

from gpukm.backends.cuda.tracker import CudaTracker
from gpukm_kernels.cuda import records

COUNTERS = ["MOVED", "DOUBTS", "MEASURED", "SCORES", "RESCORES", "IRREGULAR"]


def kernel_times(work):
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as trace:
        work()
    times = collections.Counter({event.key: event.device_time_total for event in trace.key_averages()})
    return {name: round(microseconds / 1e3, 3) for name, microseconds in times.most_common() if microseconds}


def counters(job):
    with mock.patch.object(CudaTracker, "conclude", autospec=True, side_effect=CudaTracker.conclude) as conclude:
        shapes.fit(job)
    return {name.lower(): int(conclude.call_args.args[0].counters[getattr(records, name)]) for name in COUNTERS}


if __name__ == "__main__":
    for job in shapes.jobs():
        whole = min(timeit.repeat(lambda job=job: shapes.fit(job), number=1, repeat=3))
        kernels = {} if shapes.REHEARSAL else kernel_times(lambda job=job: shapes.fit(job))
        shapes.record("profile", job=job.name, fit_ms=round(1e3 * whole, 3), kernel_ms=kernels, counters=counters(job))
