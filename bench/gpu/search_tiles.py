"""Try other tile, segment, group and block sizes on each job, changing one at a time."""

import timeit
from unittest import mock

import shapes

from gpukm.backends.cuda import plan
from gpukm_kernels.cuda.records import TENSOR_TILES

TRIALS = [
    {},
    *({"TENSOR_TILES": (tile, tile), "TENSOR_COLUMNS": range(1, 1 << 14)} for tile in TENSOR_TILES[1:]),
    {"COMPACT_CLUSTERS": 0},
    {"SEGMENT": 1024},
    {"MOST_GROUPS": 8},
    {"BURST": 20},
    {"BLOCK_ROWS": 1 << 24, "BLOCK_BYTES": 1 << 32},
]

if __name__ == "__main__":
    for job in shapes.jobs():
        milliseconds, errors = {}, set()
        for changes in TRIALS:
            with mock.patch.dict(vars(plan), changes):
                times = timeit.repeat(
                    lambda job=job, errors=errors: errors.add(shapes.fit(job).inertia_), number=1, repeat=2
                )
            name = " ".join(f"{name}={value}" for name, value in changes.items() if name != "TENSOR_COLUMNS")
            milliseconds[name or "as it is"] = round(1e3 * min(times), 3)
        shapes.record("search", job=job.name, milliseconds=milliseconds, same_sse=len(errors) == 1)
