"""Defaults of Python and the operating system that do not suit a proxy."""

import ctypes
import gc
import resource
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    _raise_file_limit()
    _keep_buffers()
    sys.setswitchinterval(0.0005)  # beside a busy thread, the loop waits this long after each system call
    # A request frees its own objects without the collector, and a pass over many objects would hold up every call.
    gc.set_threshold(20_000, 1, 200)


def _raise_file_limit() -> None:
    """Each call holds two sockets, and many systems start a process with room for 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(65536, hard) if hard > 0 else 65536), hard))


def _keep_buffers() -> None:
    """glibc would give each long body's memory back to the kernel, and pay for its pages again on the next call."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 32 << 20)
