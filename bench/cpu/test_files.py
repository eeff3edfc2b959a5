"""Whole commands on large files: beside pandas and scikit-learn, under a memory limit, and on two ranks."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import workloads

PEER = """
import sys, pandas, sklearn.cluster, sklearn.preprocessing
source, target = sys.argv[1:]
table = (pandas.read_csv if source.endswith("csv") else pandas.read_parquet)(source)
rows = sklearn.preprocessing.StandardScaler().fit_transform(table.drop(columns="id").to_numpy())
labels = pandas.DataFrame({"id": table["id"], "label": sklearn.cluster.KMeans(16, random_state=0).fit_predict(rows)})
(labels.to_csv if source.endswith("csv") else labels.to_parquet)(target, index=False)
"""
WITH_PEAK = """
import re, sys, pathlib, gpukm.cli
status = gpukm.cli.main()
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1], file=sys.stderr)
sys.exit(status)
"""


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    yield (path := tmp_path_factory.mktemp("files"))
    shutil.rmtree(path)


@pytest.fixture(scope="module")
def tables(folder, quick):
    """The `table` workload's kind of rows, to six decimals: a gigabyte as text."""
    rows = workloads.gaussians(330_000 if quick else 3_300_000, 32, 24, np.float64, np.random.default_rng(0)).round(6)
    table = pa.table({"id": np.arange(len(rows)) + 10**6, **{f"x{at}": column for at, column in enumerate(rows.T)}})
    pyarrow.csv.write_csv(table, folder / "table.csv")
    pyarrow.parquet.write_table(table, folder / "table.parquet")


@pytest.mark.parametrize("name", ["gpukm", "pandas, scikit-learn"])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_table_to_labels(benchmark, kind, name, folder, tables):
    source = folder / f"table.{kind}"
    ours = sys.executable, "-m", "gpukm", "fit", source, "-k", 16, "-o", folder / kind
    theirs = sys.executable, "-c", PEER, source, folder / f"labels.{kind}"
    benchmark.pedantic(run, ours if name == "gpukm" else theirs, rounds=3, warmup_rounds=int(name == "gpukm"))
    benchmark.group = f"from a {source.stat().st_size / 1e9:.2f} GB {kind} file to labels"
    benchmark.extra_info.update(contender=name)


@pytest.fixture(scope="module", params=["clustered", "structureless"])
def large(request, folder, quick):
    n, rng = 800_000 if quick else 8_000_000, np.random.default_rng(0)
    rows = np.lib.format.open_memmap(path := folder / "large.npy", "w+", np.float32, (n, 128))
    means = rng.standard_normal((1000, 128), np.float32) * (request.param == "clustered")
    for start in range(0, n, 100_000):
        rows[start : start + 100_000] = (
            rng.standard_normal((100_000, 128), np.float32) + means[rng.integers(1000, size=100_000)]
        )
    rows.flush()
    return request.param, path


@pytest.mark.parametrize(
    ("name", "ranks", "options"),
    [
        ("in memory", 0, "--memory 100GB"),
        ("--memory 400MB", 0, "--memory 400MB"),
        ("1 rank, 1 thread", 1, "--mpi --threads 1"),
        ("2 ranks, 1 thread", 2, "--mpi --threads 1"),
    ],
)
def test_a_large_array(benchmark, name, ranks, options, large, folder):
    kind, path = large
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks else []
    arguments = (
        f"fit {path} -k 256 --init random --no-refine --n-init 1 --max-iter 20 --tol 0 --no-report --json {options}"
    )
    done = benchmark.pedantic(
        run, (*launcher, sys.executable, "-c", WITH_PEAK, *arguments.split(), "-o", folder / "out")
    )
    summary, peak = json.loads(done.stdout), max(map(int, done.stderr.split())) * 1024 / 1e6
    benchmark.group = f"20 updates on a {path.stat().st_size / 1e9:.1f} GB file of {kind} rows, d=128, k=256"
    remark = f"fit alone {summary['seconds']:.1f} s, peak {peak:,.0f} MB, SSE {summary['sse']!r}"
    benchmark.extra_info.update(contender=name, remark=remark)
