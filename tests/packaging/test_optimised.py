"""A platform wheel is a full release build. CMake is configured as for one, and nothing is compiled."""

import json
import re
import runpy
from pathlib import Path

import pytest

from side_builds import TEST_HOME
from tritforge.engine import build
from tritforge.engine.source import ensure_source
from tritforge.host.paths import ROOT, Home
from tritforge.host.progress import SILENT


class ConfiguredError(Exception):
    """Ends a build before it compiles anything."""


def test_every_file_of_a_wheel_is_optimised(engine_bin, tmp_path, monkeypatch):
    def stop(folder, *rest):
        raise ConfiguredError(folder)

    source = ensure_source(TEST_HOME, None, SILENT)
    monkeypatch.setattr(build, "ensure_source", lambda *arguments: source)
    monkeypatch.setattr(build, "_compile", stop)
    monkeypatch.setenv("CMAKE_EXPORT_COMPILE_COMMANDS", "ON")
    monkeypatch.syspath_prepend(ROOT / "codegen")  # so that the script's own change of sys.path is undone
    script = runpy.run_path(str(ROOT / "release/prebuild.py"))
    with pytest.raises(ConfiguredError) as configured:
        script["prebuild"](Home.find(root=tmp_path), tmp_path / "prebuilt", script["HERE"], SILENT)

    entries = json.loads((configured.value.args[0] / "compile_commands.json").read_bytes())
    levels = {
        (Path(entry["file"]).name, ["-O0", *re.findall(r"-O\w\b", entry["command"])][-1]) for entry in entries
    }
    assert {"chat.cpp", "llama-context.cpp", "server-context.cpp", "ggml.c"} <= {name for name, _ in levels}
    assert not [(name, level) for name, level in levels if level != "-O3"]
