"""Where each job's time goes. The host waits for every kernel here, which adds some microseconds to each."""

import collections
import time
import timeit
from unittest import mock

import shapes

from gpukm.backends.cuda import device, tracker
from gpukm_kernels.cuda import records

COUNTERS = ["MOVED", "DOUBTS", "MEASURED", "TILES", "RESCORED_TILES", "ACCUMULATED", "IRREGULAR"]


def profile(job):
    launch, conclude = device.Device.launch, tracker.CudaTracker.conclude
    milliseconds, counters = collections.Counter(), {}

    def timed(gpu, name, blocks, *arguments):
        gpu.stream().synchronize()
        began = time.perf_counter()
        launch(gpu, name, blocks, *arguments)
        gpu.stream().synchronize()
        again = "screen" in name and arguments[4].n < 0
        milliseconds[f"{name} for doubts" if again else name] += 1e3 * (time.perf_counter() - began)

    def counted(self, *arguments):
        result = conclude(self, *arguments)
        counters.update({name.lower(): int(self.counters[getattr(records, name)]) for name in COUNTERS})
        return result

    whole = min(timeit.repeat(lambda: shapes.fit(job), number=1, repeat=3))
    with mock.patch.object(device.Device, "launch", timed), mock.patch.object(tracker.CudaTracker, "conclude", counted):
        shapes.fit(job)
    kernels = {name: round(value, 3) for name, value in milliseconds.most_common()}
    shapes.record("profile", job=job.name, fit_ms=round(1e3 * whole, 3), kernel_ms=kernels, counters=counters)


if __name__ == "__main__":
    for job in shapes.jobs():
        profile(job)
