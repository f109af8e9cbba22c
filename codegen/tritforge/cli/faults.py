"""The one place where exceptions become messages and exit statuses. Standard library only."""

import os
import signal
import sys
import textwrap
from collections.abc import Callable

from tritforge.errors import TritforgeError, from_os_error
from tritforge.host.commands import STOP_SIGNALS

_BROKEN_PIPE, _INTERRUPTED = 141, 130  # as a shell reports SIGPIPE and SIGINT


def reporting_faults(work: Callable[[], object]) -> int:
    # Unwinding stops our children and removes partial files, which a signal's default would not.
    before = {
        number: signal.signal(number, signal.default_int_handler)
        for number in STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        work()
        sys.stdout.flush()
    except TritforgeError as error:
        return _fail(str(error), error.detail)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return _BROKEN_PIPE
    except OSError as error:
        return _fail(str(from_os_error(error)))
    except MemoryError:
        return _fail("out of memory; close other programs and run again")
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return _INTERRUPTED
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 0


def _fail(message: str, detail: str = "") -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    if detail:
        print(textwrap.indent("\n".join(map(printable, detail.splitlines())), "    "), file=sys.stderr)
    return 1


def printable(text: str) -> str:
    """One line that cannot steer the terminal, whatever a file's name or content put into it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text.expandtabs(4))
