"""Thread limits of the numerical libraries."""

import os

# Parallelism comes from processes; thread pools in numerical libraries would oversubscribe the cores.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
)


def limit_native_threads() -> None:
    """Limit libraries imported after this call to one thread, in this process and its children."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
