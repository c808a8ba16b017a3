"""Measurement of workloads at two input sizes, by wall-clock time or by CPU time."""

import gc
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks.memory import track_peak_memory

SCALES = 1, 10
HEADER = "feature and usual size", "time", "ratio", "baseline", "client CPU", "CLI CPU", "peak MB"
_BUDGET_SECONDS = 0.6


@dataclass
class Workload:
    """One task as a `call`, as a `baseline` script and as the arguments of a CLI `command`."""

    call: Callable
    baseline: Callable | None = None
    command: tuple = ()
    # Between these numbers of timed calls, `_BUDGET_SECONDS` decides.
    min_rounds: int = 1
    max_rounds: int = 9


def _read_descendant_cpu_seconds():
    times = psutil.Process().cpu_times()
    seconds = times.children_user + times.children_system
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            times = process.cpu_times()
            # This is Linux's CPU clock of a process. Unlike `times.user`, it has nanosecond resolution.
            seconds += time.clock_gettime(~process.pid << 3 | 2) + times.children_user + times.children_system
    return seconds


def measure_seconds(action):
    """Return the duration of `action`, and this process's CPU time during it.

    With the option `--cpu`, the duration is the CPU time of this process and all its descendants.
    """
    descendant_seconds = _read_descendant_cpu_seconds()
    started_at, own_seconds = time.perf_counter(), time.process_time()
    action()
    wall_seconds, own_seconds = time.perf_counter() - started_at, time.process_time() - own_seconds
    if "--cpu" in sys.argv:
        return own_seconds + _read_descendant_cpu_seconds() - descendant_seconds, own_seconds
    return wall_seconds, own_seconds


def measure_median_seconds(*actions, min_rounds, max_rounds):
    """Return the medians of `measure_seconds` for each action. They alternate, so drift affects all alike."""
    rounds = []
    while len(rounds) < min_rounds or (
        len(rounds) < max_rounds and sum(timings[0][0] for timings in rounds) < _BUDGET_SECONDS
    ):
        rounds.append([measure_seconds(action) for action in actions])
    return [
        [statistics.median(column) for column in zip(*timings, strict=True)]
        for timings in zip(*rounds, strict=True)
    ]


def format_duration(seconds):
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f} ms"


def _measure_command_cpu_seconds(server, command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = server.run(*command)
    assert result.returncode == 0, result.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _measure_workload(server, workload):
    """Return the duration of `workload.call`, and the cells for `HEADER` from "baseline" on."""
    # Otherwise the garbage collector traverses all cached inputs during a call that allocates many objects.
    gc.collect()
    gc.freeze()
    actions = filter(None, (workload.call, workload.baseline))
    with track_peak_memory(server.process.pid) as peak:
        (seconds, client_seconds), *baselines = measure_median_seconds(
            *actions, min_rounds=workload.min_rounds, max_rounds=workload.max_rounds
        )
    return seconds, (
        format_duration(baselines[0][0]) if baselines else "",
        format_duration(client_seconds),
        format_duration(_measure_command_cpu_seconds(server, workload.command)) if workload.command else "",
        f"{peak.largest_mb:.0f}",
    )


def measure_row(server, title, build_workload):
    """Return the cells for `HEADER`. `build_workload(scale)` is called with each of `SCALES`."""
    results = []
    for scale in SCALES:
        workload = build_workload(scale)
        if scale == SCALES[0]:
            workload.call()  # The first call imports modules and loads models.
        results.append(_measure_workload(server, workload))
    (usual_seconds, usual_cells), (large_seconds, large_cells) = results
    return (
        title,
        f"{format_duration(usual_seconds)}, {format_duration(large_seconds)}",
        f"{large_seconds / usual_seconds:.1f}",
        *(", ".join(filter(None, cells)) for cells in zip(usual_cells, large_cells, strict=True)),
    )
