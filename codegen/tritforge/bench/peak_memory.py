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
        return _on_windows(output, command)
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


def _on_windows(output: str, command: tuple[str, ...]) -> str | None:
    import ctypes
    import subprocess

    kernel = ctypes.CDLL("kernel32")
    with open(output, "wb") as file, subprocess.Popen(command, stdout=file) as child:  # noqa: PTH123
        handle = ctypes.c_void_p(kernel.OpenProcess(0x1000, False, child.pid))  # to ask about it
        if child.wait():
            return f"exit status {child.returncode}"
    counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS, whose second word is the peak
    kernel.K32GetProcessMemoryInfo(handle, counters, ctypes.sizeof(counters))
    sys.stdout.write(f"\n{MARK}{counters[1]}\n")
    return None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
