"""Distances and neighbours beside `torch.cdist`, and a sweep beside loops of the peers' fits, on resident rows."""

import statistics
import timeit

import cupy
import numpy as np
import peers
import shapes

import gpukm

NEIGHBOURS, KS = 10, range(1, 3 if shapes.REHEARSAL else 33)


def measure(job, contenders):
    for name, prepare in contenders.items():
        if shapes.out_of_time():
            return
        try:
            run = prepare()
            run()  # This also compiles.
        except Exception as error:  # A peer that is missing or fails must not cost the other results.
            shapes.record("others", job=job, contender=name, error=repr(error))
            if name == "gpukm":
                raise
        else:
            seconds = statistics.median(timeit.repeat(run, number=1, repeat=3))
            shapes.record("others", job=job, contender=name, seconds=seconds)


def torch_cdist(job, p, count=0):
    import torch

    rows = job.tensor()

    def run():
        distances = torch.cdist(rows, rows, p)
        return (distances.topk(count, largest=False).values if count else distances)[-1, -1].item()

    return run


def time_pairs(job):
    for metric, p in (("euclidean", 2), ("cityblock", 1)):
        measure(
            f"{metric} {job.name}",
            {
                "gpukm": lambda metric=metric: lambda: gpukm.pairwise_distances(job.resident, metric=metric),
                "torch.cdist": lambda p=p: torch_cdist(job, p),
            },
        )
    measure(
        f"nearest {job.name}",
        {
            "gpukm": lambda: lambda: gpukm.nearest(job.resident, job.resident, NEIGHBOURS),
            "torch.cdist and topk": lambda: torch_cdist(job, 2, NEIGHBOURS),
        },
    )
    # Parity at full size, where races between blocks would show.
    rows = job.rows
    assert np.array_equal(gpukm.pairwise_distances(job.resident).get(), gpukm.pairwise_distances(rows, backend="cpu"))
    assert np.array_equal(
        gpukm.nearest(job.resident, job.resident, NEIGHBOURS)[1].get(),
        gpukm.nearest(rows, rows, NEIGHBOURS, backend="cpu")[1],
    )


def loop_of_fits(contender, job):
    """From random rows, with the updates of the K-means benchmark. The peers count no SSE, which is left out."""
    runs = [contender(job._replace(centres=job.resident[:k].get())) for k in KS[1:]]
    return lambda: [run(shapes.UPDATES) for run in runs]


def time_sweep(job):
    others = {"plain CuPy": peers.plain_cupy, "cuML": peers.cuml, "flashlib": peers.HEADLINE["flashlib"]}
    measure(
        f"sweep of k=1..{KS[-1]} {job.name}",
        {
            "gpukm": lambda: lambda: gpukm.sse_sweep(job.resident, KS, random_state=0),
            **{name: lambda peer=peer: loop_of_fits(peer, job) for name, peer in others.items()},
        },
    )


if __name__ == "__main__":
    for d in (108, 768):
        for kind in shapes.KINDS:
            time_pairs(shapes.job((10_000, d, 16), kind))
            cupy.get_default_memory_pool().free_all_blocks()
    time_sweep(shapes.job((2 * 10**6, 32, 24), "clustered"))
