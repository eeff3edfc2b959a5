"""Time every public call on shapes drawn from a seed, each beside its peers, and print the ratios, worst first."""

import argparse
import math
import statistics
import sys
import time
import warnings
import zlib
from typing import NamedTuple

import contenders
import numpy as np
import shapes
from jobs import JOBS

SECONDS_EACH, RESTING = 0.3, 0.12
"""A contender is repeated for about this long, after a rest in which the last one's idle threads stop spinning."""
SECONDS_FOR_THREE = 1
"""It is timed three times, unless fewer have taken this long."""
HOPELESS = 3
"""A peer whose first run takes this many times another's median is not run again."""
LARGE, MARGIN = 0.05, 2e-4


class Line(NamedTuple):
    lead: float
    ours: float
    theirs: float
    job: str
    text: str


def timed(run, rival):
    """The median of the runs after the first, which may have to compile or to be given memory, and the result."""
    time.sleep(RESTING)
    times = []
    while sum(times[1:]) < (SECONDS_EACH if len(times) > 3 else SECONDS_FOR_THREE):
        result = None  # So that the next run can have its memory.
        began, result, ended = time.perf_counter(), run(), time.perf_counter()
        times.append(ended - began)
        if times[0] > max(SECONDS_EACH, HOPELESS * rival):
            return times[0], result
    return statistics.median(times[1:]), result


def measure(job, shape):
    seconds, errors, title = {}, {}, str(shape)
    for name, run in JOBS[job][1](shape).items():
        try:
            rival = min((seconds[peer] for peer in seconds if peer != "gpukm"), default=math.inf)
            seconds[name], result = timed(run, rival)
        except Exception as error:
            if name == "gpukm":
                raise
            print(f"{name} failed on {job}, {title}: {error!r:.100}", file=sys.stderr)
            continue
        if job in ("updates", "large updates", "default fit", "mini-batch", "BisectingKMeans"):
            errors[name] = contenders.sse(shape.rows[:: 1 + shape.work // 10**9], np.asarray(result)) or 1e-300
    ours = seconds.pop("gpukm")
    peer = min((name for name in seconds if name[0] != "~"), key=seconds.get, default=None)
    if peer is None:
        return None
    shown = [peer, *(name for name in seconds if name[0] == "~")]
    others = ", ".join(
        f"{name} {1e3 * seconds[name]:.2f}" + (f" (SSE x{errors[name] / errors['gpukm']:.4g})" if errors else "")
        for name in shown
    )
    lead = seconds[peer] / ours
    return Line(
        lead, ours, seconds[peer], job, f"{lead:6.2f}x  {job:<16}{title:<54}ms: gpukm {1e3 * ours:.2f}, {others}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5, help="shapes for each job")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"default: all of {', '.join(JOBS)}")
    args, lines = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for job in args.jobs or JOBS:
        rng = np.random.default_rng([args.seed, zlib.crc32(job.encode())])
        for _ in range(args.count):
            lines += filter(None, [measure(job, shapes.draw(rng, JOBS[job][0]))])
            print(f"{len(lines)} timed", end="\r", file=sys.stderr)
    print(*(line.text for line in sorted(lines)), "", sep="\n")
    for job in dict.fromkeys(line.job for line in lines):
        own = [line for line in lines if line.job == job]
        large, slower = (
            [line.lead for line in own if line.theirs > LARGE],
            sum(line.ours > line.theirs + MARGIN for line in own),
        )
        mean = statistics.geometric_mean(line.lead for line in own)
        text = f"{job:<16}{mean:6.2f}x on {len(own)}, {slower} slower by over 0.2 ms"
        if large:
            mean, short = statistics.geometric_mean(large), sum(lead < 2 for lead in large)
            text += f"; {mean:.2f}x on the {len(large)} over 50 ms, {short} under 2x"
        print(text)


main()
