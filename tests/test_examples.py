"""Each example runs, and finds what is there to be found."""

import re
import runpy
from pathlib import Path

import pytest

FINDINGS = {
    "customer_segments": r"^4 segments",
    "document_topics": r"paragraphs:.* exception",
    "gene_expression": r"^5 modules",
    "graph_communities": r"3[234] of 34",
    "image_segmentation": r"6 regions",
    "market_baskets": r"biscuits and milk -> tea",
    "scan_3d": r"points, [12]\.\d m wide and 2\.\d m away",
    "transaction_anomalies": r"10 of the top 10",
}


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[1].glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(path)
    assert re.search(FINDINGS[path.stem], capsys.readouterr().out)
