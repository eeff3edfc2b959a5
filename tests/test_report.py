"""The report, as text and in a browser."""

import os
import re
import shutil

import generate
import numpy as np
import pandas as pd
import pytest

import gpukm

SCRIPT = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    table = pd.DataFrame(
        generate.blobs([[0, 50, 0], [20, 50, 0], [0, 50, 20]], 300), columns=[SCRIPT, "age", '"><img src=x>']
    )
    table.loc[123, "age"] = 999
    path = tmp_path_factory.mktemp("report") / "report.html"
    gpukm.KMeans(3, scale="auto", random_state=0).fit(table).save_report(table, path)
    return path


def test_names_are_escaped_and_nothing_is_fetched(page):
    html = page.read_text("utf-8")
    assert "&lt;script&gt;" in html
    assert not re.search(r"<script|<img|<link|https?:|url\(", html)


@pytest.mark.parametrize(
    ("X", "k", "options"),
    [
        (np.ones((1, 1)), 1, {}),
        (np.arange(6.0)[:, None], 6, {}),
        (np.eye(4, dtype=bool).repeat(3, axis=0), 4, {"metric": "cosine"}),
        (generate.mixture(300, 2) * 1e30, 2, {}),
        (generate.mixture(300, 2, dtype=float) + 1e14, 2, {}),
        (generate.mixture(4000, 3, dtype=np.float16), 200, {"refine": False}),
        (generate.mixture(30, 2000, dtype=float) * 1e-100, 3, {"scale": "minmax"}),
    ],
)
def test_awkward_data_gives_a_page_of_finite_numbers(X, k, options, tmp_path):
    gpukm.KMeans(k, random_state=0, **options).fit(X).save_report(X, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert f"<h1>{k} cluster" in html
    assert not re.search(r"\b(nan|inf)\b", html)


@pytest.mark.slow
def test_in_a_browser(page):
    from selenium import webdriver

    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in ["headless", "disable-background-networking", "disable-component-update", "window-size=420,900"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as window:
        window.get(page.as_uri())

        def texts(selector):
            return [element.text for element in window.find_elements("css selector", selector)]

        assert texts("h1") == ["3 clusters of 900 rows and 3 columns"]
        assert texts("#chosen") == ["k = 3"]
        assert texts("#clusters td:nth-child(2)") == ["300"] * 3
        assert SCRIPT in texts("#clusters b")
        assert re.fullmatch(r"123 \S+ \d age 999 \(cluster \d: \S+\)", texts("#anomalies tr")[1])
        assert len(window.find_elements("css selector", "#projection circle")) == 900
        assert window.execute_script("return [document.scripts.length, performance.getEntriesByType('resource')]") == [
            0,
            [],
        ]
        assert window.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        assert not window.get_log("browser")
