"""Telling that a file is unchanged without reading it, as git's index does: by size, inode and times.

A program can restore a file's time of modification, but not the time of its last change of any kind.
"""

import sys
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tritforge.host.files import digest, file_crc, file_sha256

_SECOND = 10**9
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND  # of the clock that stamps files; FAT counts whole seconds

if sys.platform == "win32":
    import ctypes
    import msvcrt

    def _change_time(path: Path) -> int:
        """Here `st_ctime` is the time of creation. FILE_BASIC_INFO counts 100 ns from the year 1601."""
        basic_info = (ctypes.c_int64 * 5)()
        with path.open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            ctypes.CDLL("kernel32").GetFileInformationByHandleEx(
                handle, 0, basic_info, ctypes.sizeof(basic_info)
            )
        return int(basic_info[3]) * 100 - 11_644_473_600 * _SECOND

else:

    def _change_time(path: Path) -> int:
        return path.stat().st_ctime_ns


def state_of(files: Iterable[Path]) -> str:
    """A name that any later change to one of these files changes. Take it before reading them."""
    states, wait = [], 0
    for file in files:
        status, changed = file.stat(), _change_time(file)
        states.append((file.name, status.st_size, status.st_ino, status.st_mtime_ns, changed))
        # A second write within one tick would leave the times as they are, so that tick must pass first.
        for stamp in (status.st_mtime_ns, changed):
            tick, age = _TICK if stamp % _SECOND else _COARSE_TICK, time.time_ns() - stamp
            if abs(age) < tick:
                wait = max(wait, tick - age)
    time.sleep(wait / _SECOND)
    return digest(states)


def crc_once(file: Path) -> int:
    """Several steps of a set-up hash the same gigabytes, and only the first reads them."""
    return _crc(file.absolute(), state_of([file]))


def sha256_once(file: Path) -> str:
    return _sha256(file.absolute(), state_of([file]))


@lru_cache(maxsize=1024)
def _crc(file: Path, state: str) -> int:
    return file_crc(file)


@lru_cache(maxsize=1024)
def _sha256(file: Path, state: str) -> str:
    return file_sha256(file)
