"""The one place where exceptions become messages and exit statuses. Standard library only."""

import errno
import os
import signal
import sys
import textwrap
from collections.abc import Callable

from tritforge.errors import TritforgeError

_REMEDIES = {
    errno.ENOSPC: "the disk is full; free some space and run again",
    errno.EDQUOT: "the disk quota is used up; free some space and run again",
    errno.EFBIG: "the file is larger than this file system or `ulimit -f` allows",
    errno.EACCES: "permission denied; make it accessible, or choose another folder",
    errno.EROFS: "the file system is read-only; choose another folder, or set TRITFORGE_HOME",
}


def reporting_faults(work: Callable[[], object]) -> int:
    # Unwinding stops our children and removes partial files, which SIGTERM's default would not.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        work()
        sys.stdout.flush()
    except TritforgeError as error:
        return _fail(str(error), error.detail)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 128 + signal.SIGPIPE
    except OSError as error:
        cause = _REMEDIES.get(error.errno or 0) or error.strerror or str(error)
        return _fail(f"{error.filename}: {cause}" if error.filename else cause)
    except MemoryError:
        return _fail("out of memory; close other programs and run again")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def _fail(message: str, detail: str = "") -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    if detail:
        print(textwrap.indent("\n".join(map(printable, detail.splitlines())), "    "), file=sys.stderr)
    return 1


def printable(text: str) -> str:
    """One line that cannot steer the terminal, whatever a file's name or content put into it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.expandtabs(4))
