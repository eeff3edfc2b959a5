import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpukm.backends.cpu import plan


@pytest.fixture
def small_blocks(monkeypatch):
    """Give small inputs the many blocks, chunks, groups and threads of large ones."""
    for name, value in {"BLOCK_ROWS": 112, "CHUNK_ROWS": 48, "THREAD_WORK": 1, "GROUP_WORK": 1}.items():
        monkeypatch.setattr(plan, name, value)


@pytest.fixture(scope="session")
def python():
    """Run code in a new interpreter that can import the test modules, and return the finished process."""

    def run(code, **variables):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **variables}
        done = subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        return done

    return run
