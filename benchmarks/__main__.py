import ctypes
import importlib
import os
import platform
import sys

# Builds come first: a child's peak memory counts its parent's, which torch and JAX would swell.
SUITES = ("builds", "calls", "compiled", "frameworks", "fusion", "indexing", "native", "on_jax")


def main(names: list[str]) -> None:
    if not set(names) <= set(SUITES):
        sys.exit(f"usage: python -m benchmarks [{'|'.join(SUITES)} ...]")
    # Every contender gets one thread. The libraries read these as they are imported.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pool by the cores that it may use
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if platform.libc_ver()[0] == "glibc":
        # Keep freed pages, or page faults on its temporaries slow NumPy several-fold, at random.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(trim_threshold, 2**30)
        libc.mallopt(mmap_threshold, 30_000_000)
    print(f"Python {platform.python_version()} on {platform.machine()}, one thread")
    for name in sorted(names or SUITES):
        for row in importlib.import_module(f"{__package__}.{name}").rows():
            print(row, flush=True)


main(sys.argv[1:])
