"""Installing as users do, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_once_installed(route, tmp_path):
    source, tools = tmp_path / "source", tmp_path / "environment" / "bin"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "__pycache__"))
    run(sys.executable, "-m", "venv", "environment", folder=tmp_path)
    if route == "wheel":
        run(tools / "pip", "wheel", "--no-deps", source, folder=tmp_path)
        (package,) = tmp_path.glob("gpukm-*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m source"):
            run("git", *command.split(), folder=source)
        package = f"git+{source.as_uri()}"
    run(tools / "pip", "install", package, folder=tmp_path)
    shutil.rmtree(source)
    assert "into 16 clusters" in run(tools / "gpukm", "demo", folder=tmp_path)
    assert (tmp_path / "gpukm-demo.png").read_bytes().startswith(b"\x89PNG")
