"""Segmenting a picture by colour, or a volume by intensity."""

import math
import sys
import time
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gpukm import checks, fitting
from gpukm.cli import results
from gpukm.cli.results import Summary
from gpukm.reading import arrays
from gpukm.settings import Settings
from gpukm.sources import Array, Source

MOST_PIXELS = 1 << 30


class Picture(NamedTuple):
    values: Array
    """[..., channels]."""
    alpha: Array | None = None
    profile: bytes | None = None


def segment(args: Namespace) -> tuple[Summary, str]:
    """Segment a picture by colour, or a volume by intensity."""
    settings, kind = Settings(args.k, backend=args.backend), args.output.suffix.lower()
    if kind not in (".png", ".npy"):
        raise ValueError(f"the result's name must end in .png for colours or .npy for labels, unlike {args.output}")
    if not 0 <= args.position < math.inf:
        raise ValueError(f"--position must be a weight of at least 0, not {args.position}")
    picture = _read_intensities(args.image) if args.image.suffix.lower() == ".npy" else read_picture(args.image)
    *shape, channels = picture.values.shape
    if kind == ".png" and len(shape) == 3:
        raise ValueError(f"{args.image} is a volume of shape {tuple(shape)}, so its labels must go to an .npy file")
    results.check_output(args.output.parent, [args.output.name], [args.image])
    if picture.alpha is not None and not picture.alpha.any():
        raise ValueError(f"{args.image} is wholly transparent")

    weights = None if picture.alpha is None else picture.alpha.ravel() / 255
    source, began = Source(_rows(picture.values, args.position), weights), time.perf_counter()
    result = _darkest_first(fitting.fit(source, settings, args.seed, verbose=sys.stderr.isatty()), channels)
    summary, labels = results.summarise(result, time.perf_counter() - began), result.labels.reshape(shape)

    def write(file: BinaryIO) -> None:
        if kind == ".npy":
            np.save(file, labels)
        else:
            _painted(picture, result.model.centres[:, :channels], labels).save(file, "PNG", icc_profile=picture.profile)

    written = results.write(args.output.parent, {args.output.name: write})
    results.warn(args, result.warning)
    return summary, f"{results.describe(summary)}\n{written}"


def read_picture(path: Path) -> Picture:
    """Upright, as grey levels of any depth or as 8-bit red, green and blue."""
    from PIL import Image, ImageOps

    Image.MAX_IMAGE_PIXELS = MOST_PIXELS
    with path.open("rb") as file, warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        try:
            opened = Image.open(file)
            frames = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)  # A phone's photo has previews.
            image = ImageOps.exif_transpose(opened)
        except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
            raise ValueError(f"{path} has more than the limit of {MOST_PIXELS:,} pixels") from error
        except (OSError, SyntaxError, ValueError) as error:
            cause = "its format is unknown" if isinstance(error, Image.UnidentifiedImageError) else error
            raise ValueError(f"{path} is not a readable picture: {cause}") from error
    if frames > 1:
        raise ValueError(f"{path} has {frames} frames: save one of them, or all as a 3-D .npy array")
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    alpha = np.asarray(image.convert("RGBA"))[..., 3] if image.has_transparency_data else None
    if image.mode[0] not in "IF":
        image = image.convert("RGBA" if alpha is not None else image.mode).convert(
            "L" if image.mode in ("1", "L", "LA") else "RGB"
        )
    return Picture(np.atleast_3d(np.asarray(image)), alpha, profile)


def _read_intensities(path: Path) -> Picture:
    array = arrays.mapped(path)
    if array.ndim not in (2, 3):
        raise ValueError(f"{path} must be an array of intensities in 2 or 3 dimensions, not of shape {array.shape}")
    return Picture(checks.as_rows(array.reshape(-1, 1), str(path)).reshape(*array.shape, 1))


def _rows(values: Array, position: float) -> Array:
    *shape, channels = values.shape
    if not position:
        return values.reshape(-1, channels)
    rows = np.empty((*shape, channels + len(shape)), np.promote_types(values.dtype, np.float32))
    rows[..., :channels] = values
    step = position * ((float(values.max()) - float(values.min())) or 1) / max(shape)
    for axis, places in enumerate(np.indices(shape, sparse=True)):
        rows[..., channels + axis] = places * step
    return rows.reshape(-1, rows.shape[-1])


def _darkest_first(result: fitting.Fit, channels: int) -> fitting.Fit:
    order = np.argsort(result.model.centres[:, :channels].sum(axis=1), kind="stable")
    labels = np.argsort(order).astype(np.int32).take(result.labels)
    return result._replace(model=result.model._replace(centres=result.model.centres[order]), labels=labels)


def _painted(picture: Picture, colours: Array, labels: Array) -> Any:
    from PIL import Image

    dtype = picture.values.dtype.newbyteorder("=")
    if dtype not in (np.uint8, np.uint16):  # A PNG cannot hold these values, so they are stretched over its greys.
        colours, dtype = (colours - colours.min()) / (np.ptp(colours) or 1) * 255, np.dtype(np.uint8)
    pixels = colours.round().astype(dtype)[labels]
    if picture.alpha is not None and dtype == np.uint8:
        pixels = np.dstack([pixels, picture.alpha])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
