"""Alternating timings, and a table whose rows each run in a process of their own."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path


def alternate(contenders, rounds=3):
    """Each contender's median seconds per call. Taking turns exposes all to the same machine noise."""

    def seconds(run, calls):
        start = time.perf_counter()
        for _ in range(calls):
            run()
        return (time.perf_counter() - start) / calls

    # One call each has compiled already, in the check that they agree.
    first = {name: seconds(run, 1) for name, run in contenders.items()}
    if max(first.values()) > 30:  # Calls this long average the noise out by themselves.
        return first
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            run()  # The first call after a rival's pays for the caches and pages that the rival took.
            times[name].append(seconds(run, max(1, int(0.2 / first[name]))))
    return {name: statistics.median(own) for name, own in times.items()}


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def main(rows, header, add_flags):
    """Runs the rows whose names hold any of the given words, and prints a Markdown table."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose names hold one of these")
    parser.add_argument("--results", type=Path, help="a JSON file that keeps finished rows, so that a rerun resumes")
    add_flags(parser)
    flags = parser.parse_args()
    if row := os.environ.get("BENCHMARK_ROW"):
        print(json.dumps(rows[row](flags)))
        return
    done = json.loads(flags.results.read_text()) if flags.results and flags.results.exists() else {}
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for name in [name for name in rows if not flags.words or any(word in name for word in flags.words)]:
        if name not in done:
            environment = os.environ | {"BENCHMARK_ROW": name, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            child = subprocess.run([sys.executable, *sys.argv], env=environment, stdout=subprocess.PIPE, check=True)
            done[name] = json.loads(child.stdout.splitlines()[-1])
            if flags.results:
                flags.results.write_text(json.dumps(done, indent=1))
        print("| " + " | ".join([name, *done[name]]) + " |", flush=True)
