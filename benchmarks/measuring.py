"""Timing whole processes and single calls."""

import re
import subprocess
import sys
import time
from pathlib import Path


def process(*arguments):
    """Run Python with these arguments. Returns seconds, peak resident megabytes, and stdout."""
    start, peak = time.perf_counter(), 0
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    # ru_maxrss would include this process's own peak, which a child inherits.
    while child.poll() is None:
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            peak = int(match[1]) / 1000
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, peak, child.stdout.read()


def cli(*arguments):
    return process("-m", "phistore", *arguments)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def rate(function, items, duration=2.0):
    """Items a second, after one call to warm up."""
    function()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() < start + duration:
        function()
        calls += 1
    return calls * items / (time.perf_counter() - start)


def report(*cells):
    print(
        "| "
        + " | ".join(
            f"{c:,.0f}" if isinstance(c, float) and c >= 100 else f"{c:.3g}" if isinstance(c, float) else str(c)
            for c in cells
        )
        + " |",
        flush=True,
    )
