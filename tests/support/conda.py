"""Programs from conda-forge, each in a prefix of its own that is kept for the next run."""

import subprocess

from toolchains import require
from tritforge.host.outputs import Output
from tritforge.host.paths import Home


def conda_prefix(name, package, *options):
    prefix = Home.find().output(Output.RELEASE) / "conda" / name
    if not (prefix / "conda-meta/history").exists():
        command = [require("micromamba"), "create", "--yes", "--quiet", "--prefix", prefix, *options]
        subprocess.run([*command, "--channel", "conda-forge", package], check=True)
    return prefix
