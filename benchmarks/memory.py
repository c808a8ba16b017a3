"""Peak resident memory of a process and its descendants, from Linux's `VmHWM`."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass
class PeakMemory:
    # Sums count shared libraries once per process, so they are upper bounds.
    total_mb: float = 0
    growth_mb: float = 0
    largest_mb: float = 0
    parent_mb: float = 0


def _read_high_water_marks_mb(pid, *, reset=False):
    marks = []
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(OSError, IndexError):
            proc_directory = Path("/proc", str(process.pid))
            if reset:
                (proc_directory / "clear_refs").write_text("5")
            marks.append(
                int((proc_directory / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
            )
    return marks


@contextmanager
def track_peak_memory(pid):
    """Yield a `PeakMemory` whose fields are set when the context exits."""
    peak, before = PeakMemory(), _read_high_water_marks_mb(pid, reset=True)
    yield peak
    after = _read_high_water_marks_mb(pid)
    peak.total_mb, peak.growth_mb, peak.largest_mb = sum(after), sum(after) - sum(before), max(after)
    peak.parent_mb = after[0]
