"""Allocator settings for the command's own process. Each saves about a tenth of a CPU round."""

import ctypes
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's options


def tune_allocator() -> None:
    """It comes before torch's first tensor."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # glibc would hand each freed tensor back to the system, and fault it in again at the next step.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 2**28)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 2**25)
