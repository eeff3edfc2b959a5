"""The table of leads, which is the speed target."""

import collections
import statistics

import peers


def pytest_terminal_summary(terminalreporter, config):
    times = collections.defaultdict(dict)
    for result in config._benchmarksession.benchmarks:
        if result.extra_info.get("contender") in peers.HEADLINE:
            seconds = result.stats.median / result.extra_info["updates"]
            times[result.extra_info["job"]][result.extra_info["contender"]] = seconds
    leads = {
        job: min(found.values()) / ours for job, found in times.items() if (ours := found.pop("gpukm", 0)) and found
    }
    for job, lead in leads.items():
        terminalreporter.write_line(
            f"{job}: {lead:.2f} times the faster of {' and '.join(times[job])}, for each update"
        )
    if leads:
        terminalreporter.write_line(f"geometric mean of {len(leads)}: {statistics.geometric_mean(leads.values()):.2f}")
