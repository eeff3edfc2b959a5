"""Real ranks, started by mpiexec."""

import json
import os
import subprocess
import sys
from pathlib import Path

import customers
import generate
import numpy as np
import pytest

TESTS = Path(__file__).parent


@pytest.fixture
def ranks(mpiexec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(count, arguments, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | variables
        command = [*mpiexec, "-n", str(count), sys.executable, *arguments.split()]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    return start


@pytest.mark.parametrize(
    "count", [pytest.param(1, marks=pytest.mark.slow), 2, pytest.param(3, marks=pytest.mark.slow), 4]
)
def test_the_library(count, ranks):
    parts = "fits sweep errors traffic shares"
    done = ranks(count, f"-m mpi4py {TESTS / 'ranks.py'} {parts}")
    assert done.stdout.split() == parts.split(), done.stderr


@pytest.mark.cuda
def test_each_rank_takes_its_own_gpu(cupy, ranks):
    folders = [str(TESTS / "stand_in")] * hasattr(cupy, "card") + [os.environ.get("PYTHONPATH", "")]
    done = ranks(3, f"-m mpi4py {TESTS / 'ranks.py'} gpus", PYTHONPATH=os.pathsep.join(folders))
    assert done.stdout == "gpus\n", done.stderr


def results(folder):
    found = {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*.*")}
    return found | {"summary.json": json.loads(found["summary.json"]) | {"seconds": 0}}


@pytest.mark.parametrize(
    ("count", "command"),
    [
        (3, "fit a.csv b.csv -k 4 --missing drop --weights w.npy"),
        (2, "sweep a.csv b.csv -k 2..5 --missing median"),
        pytest.param(4, "fit a.npy b.npy -k 5 --sample 500", marks=pytest.mark.slow),
        pytest.param(3, "predict model/model.npz a.csv b.csv", marks=pytest.mark.slow),
    ],
)
def test_the_command_writes_what_one_process_does(count, command, ranks, run):
    table = customers.table()[0].assign(n=np.arange(400), rank=np.r_[:150, :250] * 7 % 251 + 40)
    table.loc[[3, 399], "income"] = np.nan
    for name, rows in {"a": slice(0, 150), "b": slice(150, None)}.items():
        table[rows].to_csv(f"{name}.csv", index=False)
        np.save(f"{name}.npy", generate.mixture(3000, 4)[rows])
    np.save("w.npy", np.arange(400))
    run("fit a.csv b.csv -k 4 --missing 0 -o model")
    assert run(f"{command} -o alone")[0] == 0
    done = ranks(count, f"-m gpukm {command} -o shared --mpi")
    assert (done.returncode, done.stdout.count("Wrote")) == (0, 1), done.stderr
    assert results("shared") == results("alone")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("bad.npy -o out", 2, "bad.npy contains NaN at row 999, column 1 (on rank 1)"),
        ("X.npy -o blocked", 2, "cannot write blocked/model.npz"),
        ("X.npy -o out --max-time 0", 75, "work so far"),
    ],
)
def test_trouble_on_one_rank_ends_them_all_with_one_line(arguments, status, message, ranks):
    np.save("X.npy", X := generate.mixture(1000, 2))
    X[-1, -1] = np.nan
    np.save("bad.npy", X)
    os.makedirs("blocked/model.npz")
    done = ranks(2, f"-m gpukm fit -k 3 --mpi {arguments}")
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    assert message in done.stderr
    assert not list(Path().glob("*/labels.npy"))
