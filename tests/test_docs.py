"""The manual's code samples run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLES = [
    pytest.param(sample, id=page.name)
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for sample in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_runs(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(sample, names)
    assert names["model"].inertia_ > 0
