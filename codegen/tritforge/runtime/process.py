"""Starting one of the engine's programs, so that it ends with us."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO

from tritforge.runtime import logs

_OWN_GROUP = 0
if sys.platform == "win32":
    _OWN_GROUP = subprocess.CREATE_NEW_PROCESS_GROUP


def start(
    command: Sequence[str], env: Mapping[str, str], stdout: int | IO[str], stderr: int
) -> "subprocess.Popen[bytes]":
    """It ends when its input closes (see native/hooks/lifeline.cpp). Ctrl-C comes to us alone."""
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env={**logs.QUIET_ABORTS, **env, "TRITFORGE_ENDS_WITH_INPUT": "1"},
        start_new_session=True,
        creationflags=_OWN_GROUP,
    )
