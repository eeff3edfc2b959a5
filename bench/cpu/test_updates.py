"""Twenty Lloyd updates from the same centres, timing the whole call."""

import contenders
import pytest

from gpukm import measuring
from gpukm.backends.cpu import CpuBackend
from gpukm.sources import Source

UPDATES = 20


@pytest.mark.parametrize("contender", contenders.LLOYD)
def test_updates(benchmark, workload, contender, quick):
    def run():
        return contenders.LLOYD[contender](workload.rows, workload.centres, UPDATES)

    rounds = 200 if workload.name == "small" else 3 if quick else 5
    centres, updates = benchmark.pedantic(run, rounds=rounds, warmup_rounds=1)
    benchmark.group = f"{UPDATES} updates: {workload.title}"
    benchmark.extra_info.update(contender=contender, sse=contenders.sse(workload.rows, centres), updates=updates)
    if contender == "gpukm":
        compute, memory = measuring.floor(CpuBackend(), Source(workload.rows), workload.centres, updates)
        seconds = benchmark.stats["median"]
        benchmark.extra_info.update(share_of_compute=compute / seconds, share_of_memory=memory / seconds)
