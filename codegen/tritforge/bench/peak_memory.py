"""A script: peak_memory.py OUTPUT COMMAND... runs the command into a file, then prints its peak memory.

A child's peak starts at its parent's, and ours may just have converted a model. This script stands between
them, and stays a few megabytes by importing next to nothing.
"""

import os
import signal
import sys

MARK = "peak resident bytes: "


def main(output: str, *command: str) -> str | None:
    if sys.platform == "win32":
        return "error: measuring memory needs Linux or macOS; use WSL"
    child = os.fork()
    if child == 0:
        try:
            os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), 1)
            os.execvp(command[0], command)
        except OSError as error:
            os.write(2, f"error: {command[0]}: {error.strerror}\n".encode(errors="replace"))
        os._exit(127)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, frame: os.kill(child, signal.SIGTERM))
    _, ending, usage = os.wait4(child, 0)
    if status := os.waitstatus_to_exitcode(ending):
        return f"stopped by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
    sys.stdout.write(f"\n{MARK}{usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}\n")
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
