"""The core count and the memory allocator of this process."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # From malloc.h.


def count_cores() -> int:
    """Return the number of CPU cores that this process can run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure_allocator() -> None:
    """Stop glibc from releasing large blocks to the kernel, which causes page faults in every training step.

    The setting is process-wide, so library code calls `restore_allocator` when it has finished.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)


def restore_allocator() -> None:
    """Undo `configure_allocator`, and release the free memory.

    glibc stops adapting its thresholds after `mallopt`, so they are set to the limits that they would adapt to.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in ((_M_MMAP_MAX, 2**16), (_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
