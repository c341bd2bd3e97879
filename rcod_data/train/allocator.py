"""Process-wide settings of the CPU allocator on Linux. This module does not import torch."""

import ctypes
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MIB = 2**20


def enable_huge_pages() -> None:
    """Make PyTorch put large tensors on huge pages, which saves most of a step's page faults.

    PyTorch reads this setting at its first allocation.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def limit_heap_fragmentation() -> None:
    """Make glibc return large blocks to the system as soon as they are freed.

    By default it keeps blocks of up to 32 MiB, and varying image sizes then fragment its heap.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 4 * _MIB)
        set_option(_M_TRIM_THRESHOLD, 64 * _MIB)
