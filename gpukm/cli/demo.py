"""The demo, which needs no download: its photo ships with scikit-learn (by danielbuechele, CC BY 2.0)."""

import importlib.util
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from gpukm import files, fitting
from gpukm.cli.results import Summary, describe, summarise
from gpukm.settings import Settings
from gpukm.sources import Source

PALETTE_HEIGHT = 40


def demo(args: Namespace) -> tuple[Summary, str]:
    """Cluster the pixels of a photo by colour, and draw the result."""
    from PIL import Image

    if args.output.suffix.lower() != ".png":
        raise ValueError(f"the picture is a PNG, so its name must end in .png, unlike {args.output}")
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise ValueError("the demo's photo comes with scikit-learn: pip install scikit-learn")
    with Image.open(Path(package.origin).parent / "datasets" / "images" / "china.jpg") as image:
        photo = np.asarray(image)
    pixels, settings = Source(photo.reshape(-1, 3).astype(np.float32)), Settings(args.k, backend=args.backend)

    fitting.fit(pixels, settings, seed=0)  # Compiles or loads the kernels, so that the next fit is timed alone.
    began = time.perf_counter()
    result = fitting.fit(pixels, settings, seed=0)
    summary = summarise(result, time.perf_counter() - began)

    colours, sizes = result.model.centres.round().astype(np.uint8), np.array(summary["sizes"])
    by_size = np.argsort(-sizes, kind="stable")
    pair = np.hstack([photo, colours[result.labels].reshape(photo.shape)])
    bands = np.repeat(by_size, sizes[by_size])[np.linspace(0, sizes.sum() - 1, pair.shape[1], dtype=int)]
    picture = Image.fromarray(np.vstack([pair, np.tile(colours[bands], (PALETTE_HEIGHT, 1, 1))]))
    files.write_together({args.output: lambda file: picture.save(file, "PNG")})

    commonest = ", ".join(f"#{colours[j].tobytes().hex()} {sizes[j] / sizes.sum():.0%}" for j in by_size[:5])
    return summary, (
        f"The rows are the pixels of a {photo.shape[1]} x {photo.shape[0]} photo, as red, green and blue\n"
        f"{describe(summary)}\nCommonest colours: {commonest}\n"
        f"Wrote {args.output}: the photo, the same in {args.k} colours, and each colour's share"
    )
