"""The commands for sweeps, distances and pictures."""

import json
from pathlib import Path

import generate
import numpy as np
import pytest
from PIL import Image

import gpukm

BLOBS = generate.blobs(12 * np.eye(4), 60) * [1, 1, 1, 1000]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", BLOBS)
    np.save("noise.npy", np.random.default_rng(0).random((100, 2)))


def test_sweep_writes_the_curve_each_model_and_a_report(run):
    status, out, _ = run("sweep X.npy -k 1..8 --scale standard -o out")
    summary, expected = (
        json.loads(Path("out/summary.json").read_text()),
        gpukm.sse_sweep(BLOBS, range(1, 9), scale="standard", random_state=0),
    )
    assert (status, summary["sse"], summary["best_k"]) == (0, expected.sse.tolist(), 4)
    assert "The best k is 4" in out
    assert "k = 4</text>" in Path("out/report.html").read_text("utf-8")
    assert run(f"predict out/{summary['models'][3]} X.npy -o labelled")[0] == 0
    np.testing.assert_array_equal(np.load("labelled/labels.npy"), expected.model(4).labels_)


def test_sweep_with_no_clear_k(run):
    status, out, _ = run("sweep noise.npy -k 2..10..2 -o out --json")
    assert (status, json.loads(out)["ks"], json.loads(out)["best_k"]) == (0, [2, 4, 6, 8, 10], None)
    assert "<h1>No clear k" in Path("out/report.html").read_text("utf-8")


def test_auto_k(run):
    assert json.loads(run("fit X.npy -k auto --scale minmax -o out --json")[1])["sizes"] == [60] * 4
    assert "clear bend at k = 4" in Path("out/report.html").read_text("utf-8")
    status, _, err = run("fit noise.npy -k auto -o other")
    assert (status, Path("other").exists()) == (2, False)
    assert "no clear k" in err


@pytest.mark.parametrize("options", ["", "noise.npy --metric minkowski -p 3"])
def test_distances(options, run):
    np.save("A.npy", rows := BLOBS[:, :2].astype(np.float32))
    assert run(f"distances A.npy {options} -o D.npy --memory 200kB")[0] == 0
    expected = gpukm.pairwise_distances(rows, *[np.load("noise.npy"), "minkowski", 3] * bool(options))
    np.testing.assert_array_equal(np.load("D.npy"), expected, strict=True)


def test_distances_between_lines(run):
    Path("words.txt").write_bytes("\ufeffcafé\r\ncafe\r\n".encode())
    assert run("distances words.txt --metric levenshtein -o D.npy")[0] == 0
    assert np.load("D.npy").tolist() == [[0, 1], [1, 0]]


def stripes():
    """Red, blue and red again, with a little noise."""
    colours = np.repeat([[200, 10, 10], [10, 10, 100], [200, 10, 10]], 20, axis=0) + np.zeros((30, 1, 1), int)
    return (colours + np.resize([-3, 3], (30, 1, 1))).astype(np.uint8), colours


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
def test_segment_paints_each_segments_colour(mode, run):
    pixels, colours = stripes()
    image = Image.fromarray(pixels)
    (image.quantize() if mode == "P" else image.convert(mode)).save("in.tiff")
    assert run("segment in.tiff -k 2 -o out.png")[0] == 0
    with Image.open("out.png") as image:
        np.testing.assert_array_equal(np.asarray(image)[..., :3], colours)


def test_segment_by_position_parts_what_has_one_colour(run):
    Image.fromarray(stripes()[0]).save("in.png")
    assert run("segment in.png -k 3 --position -o out.npy")[0] == 0
    assert np.load("out.npy").tolist() in ([[a] * 20 + [0] * 20 + [3 - a] * 20] * 30 for a in (1, 2))


def test_segment_keeps_a_photo_upright_its_depth_and_its_transparency(run):
    turned = Image.Exif()
    turned[274] = 6
    Image.fromarray(np.array([[1000, 1002, 60000]], np.uint16)).save("deep.png", exif=turned)
    Image.fromarray(np.array([[[10, 255], [200, 255], [255, 0]]], np.uint8)).save("clear.png")
    for name, expected in (("deep", [[1001], [1001], [60000]]), ("clear", [[[10, 255], [200, 255], [200, 0]]])):
        assert run(f"segment {name}.png -k 2 -o out.png")[0] == 0
        with Image.open("out.png") as image:
            assert np.asarray(image).tolist() == expected


def test_segment_labels_a_volume_from_dark_to_bright(run):
    rng = np.random.default_rng(0)
    tissues = rng.integers(3, size=(6, 7, 8))
    np.save("scan.npy", np.asfortranarray(1000 * tissues + rng.integers(50, size=tissues.shape), np.int16))
    assert run("segment scan.npy -k 3 -o labels.npy")[0] == 0
    np.testing.assert_array_equal(np.load("labels.npy"), tissues)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sweep X.npy -k 5 -o out", "not a range"),
        ("sweep X.npy -k 9..3 -o out", "one or more"),
        ("sweep X.npy -k 1..999 -o out", "more than the number of rows"),
        ("sweep X.npy -o fitted", "holds a fit"),
        ("fit X.npy -k auto --init fitted/model.npz -o out", "cannot be 'auto'"),
        ("distances X.npy noise.npy -o out", "4 columns and Y has 2"),
        ("distances X.npy -o X.npy", "is an input"),
        ("distances long.npy -o out", "the disk has"),
        ("segment X.npy -o out.jpg", "must end in .png"),
        ("segment fitted/summary.json -o out.png", "not a readable picture"),
        ("segment cut.png -o out.png", "truncated"),
        ("segment vast.pgm -o out.png", "limit of 1,073,741,824 pixels"),
        ("segment film.gif -o out.png", "2 frames"),
        ("segment cube.npy -o out.png", "is a volume"),
        ("segment cube.npy --position -1 -o out.npy", "at least 0"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(command, cause, run):
    run("fit X.npy -k 1 -o fitted")
    np.save("cube.npy", np.ones((3, 3, 3)))
    np.save("long.npy", np.zeros((10**7 if "long" in command else 1, 1), bool))
    image = Image.fromarray(stripes()[0])
    image.save("film.gif", save_all=True, append_images=[image.rotate(90)])
    Path("vast.pgm").write_bytes(b"P5 40000 40000 255 ")
    image.save("cut.png")
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:-60])
    status, _, err = run(command)
    assert (status, err.count("\n"), list(Path().glob("out*"))) == (2, 1, [])
    assert cause in err


def test_distances_from_a_name_in_capitals(run):
    np.save("words.npy", ["cat", "cart"])
    Path("words.npy").rename("WORDS.NPY")
    assert run("distances WORDS.NPY --metric levenshtein -o D.npy")[0] == 0
    assert np.load("D.npy").tolist() == [[0, 1], [1, 0]]


def test_distances_take_the_options_that_their_errors_advise(run):
    Path("t.csv").write_bytes("é,y,z\n0.5,0,1\n,1,1\n3.5,4,9\n,2,2\n".encode("cp1252"))
    np.save("B.npy", [[np.nan, 0], [0.5, 1]])
    assert "--encoding" in run("distances t.csv -o D.npy")[2]
    assert run("distances t.csv -o D.npy --encoding cp1252 --exclude z --missing drop")[0] == 0
    gap = [nan := np.nan] * 4
    np.testing.assert_allclose(np.load("D.npy"), [[0, nan, 5, nan], gap, [5, nan, 0, nan], gap])
    assert run("distances B.npy -o D.npy --missing 0.5")[0] == 0
    np.testing.assert_allclose(np.load("D.npy"), [[0, 1], [1, 0]])
    assert run("distances t.csv --metric levenshtein -o D.npy --encoding cp1252")[0] == 0
    assert "only --encoding" in run("distances t.csv --metric levenshtein -o D.npy --header")[2]
