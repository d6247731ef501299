"""What glibc's allocator does with freed memory."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
SMALL_BLOCKS = 32 << 20


def keep_freed_memory(largest: int = 256 << 20) -> None:
    """Reuse the pages of freed blocks of up to `largest` bytes, which glibc would hand back and
    fault in again at every step. That took a third of the time of an LSTM of width 128."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        if not libc.mallopt(_MMAP_THRESHOLD, largest):  # an older glibc takes no more than this
            libc.mallopt(_MMAP_THRESHOLD, SMALL_BLOCKS)
        libc.mallopt(_TRIM_THRESHOLD, min(8 * largest, 1 << 30))


def return_freed_memory() -> None:
    """Hand back what threads have freed, which glibc keeps for each of them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
