"""Importing this ends a Python that is too old with a message. Python 2.7 must be able to read it."""

import sys

_HOW_TO_GET = {
    "darwin": "run `brew install python`, or use the installer from https://www.python.org/downloads/",
    "win32": "run `winget install Python.Python.3.13`, or use the installer from https://www.python.org/downloads/",
}
_OTHERWISE = "install a newer one with your package manager, or with `uv python install 3.13`"

if sys.version_info < (3, 10):  # noqa: UP036
    found = sys.executable + " is " + sys.version.split()[0]
    remedy = _HOW_TO_GET.get(sys.platform, _OTHERWISE) + ", and run this again with that Python"
    sys.exit("error: tritforge needs Python 3.10 or newer, and " + found + "; " + remedy)
