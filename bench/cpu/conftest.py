"""The benchmarks' options, and their table of ratios."""

import collections
import statistics

import pytest
import threadpoolctl
import workloads

from gpukm import resources
from gpukm.backends.cpu.ceilings import ceilings
from gpukm_kernels.cpu.isa import ISA

_RESULTS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="a tenth of the rows, and fewer rounds")


def pytest_configure(config):
    config.stash[_RESULTS] = []


@pytest.fixture(scope="session")
def quick(request):
    return request.config.getoption("quick")


@pytest.fixture(scope="session", params=workloads.CLUSTERS)
def workload(request, quick):
    return workloads.load(request.param, quick)


@pytest.fixture(autouse=True)
def _record(benchmark, request):
    yield
    if "contender" in benchmark.extra_info:
        benchmark.stats.group = benchmark.group
        request.config.stash[_RESULTS].append(benchmark)


def setting():
    best = ceilings(resources.thread_count())
    return {
        "threads": resources.thread_count(),
        "kernels": ISA.name,
        "peers' BLAS kernels": sorted({pool["architecture"] for pool in _blas() if "architecture" in pool}),
        "int16 ceiling, Gop/s": round(2 * best.products / 1e9),
        "memory ceiling, GB/s": round(best.bytes / 1e9, 1),
    }


def _blas():
    return threadpoolctl.ThreadpoolController().select(user_api="blas").info()


def pytest_benchmark_update_json(output_json):
    output_json["setting"] = setting()


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    groups, leads = collections.defaultdict(list), collections.defaultdict(list)
    for result in config.stash[_RESULTS]:
        info = result.extra_info
        groups[result.group] += filter(None, [{**info, "seconds": result.stats["median"]}, info.get("peer")])
    write = terminalreporter.write_line
    write("\n" + ", ".join(f"{name}: {value}" for name, value in setting().items()))
    for group, entries in sorted(groups.items()):
        write(f"\n{group}")
        ours = next((entry["seconds"] for entry in entries if entry["contender"] == "gpukm"), None)
        peers = [entry["seconds"] for entry in entries if entry["contender"] != "gpukm"]
        for entry in entries:
            line = f"  {entry['contender']:<20}{entry['seconds']:>9.4f} s  {entry.get('remark', '')}"
            if "sse" in entry:
                line += f"SSE {entry['sse']:<15.9g}{entry['updates']:>4.0f} updates"
            if "share_of_compute" in entry:
                line += f"  {entry['share_of_compute']:.0%} of compute, {entry['share_of_memory']:.0%} of memory"
            write(line)
        if ours and peers:
            write(f"  gpukm is {min(peers) / ours:.1f} times as fast as the fastest peer")
            if ":" in group and "small" not in group:
                leads[group.partition(":")[0]].append(min(peers) / ours)
    write("")
    for job, ratios in leads.items():
        write(
            f"{job}: {statistics.geometric_mean(ratios):.1f} times, in geometric mean of {len(ratios)} large workloads"
        )
