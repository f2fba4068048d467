"""The whole process's files and memory, for a binary that moves many messages."""

import ctypes
import gc
import platform
import resource
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MIB = 1024 * 1024
_PAGES = Path("/proc/self/statm")


def tune_open_files() -> None:
    # Each request at a sink is a socket, and the usual soft limit is 1,024 of them.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a hard limit that it does not allow.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def tune_process() -> None:
    tune_open_files()
    # Delivery makes almost no cyclic garbage, and with a thousand routes each look for some
    # stalls them all for 10 ms or more.
    gc.set_threshold(30_000, 2, 2)

    # Left alone, glibc hands each large buffer back to the kernel, and the next large message
    # spends a third of its CPU time on page faults. One arena keeps what is retained small.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 64 * _MIB)
        mallopt(_M_ARENA_MAX, 1)


def resident_bytes() -> int:
    """Of this process, or 0 where the system does not say."""
    try:
        return int(_PAGES.read_bytes().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
