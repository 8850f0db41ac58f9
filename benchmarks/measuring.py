"""Timing whole processes and single calls. Run as a module, it calls one function and prints its result."""

import contextlib
import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    """The peak of resident memory."""
    out: bytes

    @property
    def value(self):
        return json.loads(self.out)


def peak_megabytes(pid):
    """0 once the process has ended. ru_maxrss would include the parent's peak, which a child inherits."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1000 if match else 0


def process(*arguments):
    """Run Python with these arguments."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as log:
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=out, stderr=log)
        while child.poll() is None:
            peak = max(peak, peak_megabytes(child.pid))
            time.sleep(0.005)
        took = time.perf_counter() - start
        out.seek(0), log.seek(0)
        if child.returncode:
            raise SystemExit(f"{arguments} failed:\n{log.read().decode()[-3000:]}")
        return Run(took, peak, out.read())


def cli(*arguments):
    return process("-m", "phistore", *arguments)


def apart(function, *arguments):
    """Call a function in a new process, so that no library's threads or memory are left from another."""
    return process("-m", __name__, function.__module__, function.__name__, json.dumps(arguments, default=str))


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


def figure(value):
    """To three significant digits."""
    if not isinstance(value, float):
        return str(value)
    value = float(f"{value:.3g}")
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e4 else f"{value:,g}"


def report(*cells):
    print(f"| {' | '.join(map(figure, cells))} |", flush=True)


if __name__ == "__main__":
    module, name, given = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        result = getattr(importlib.import_module(module), name)(*json.loads(given))
    print(json.dumps(result))
