"""What `make cross-macos` has built for Apple silicon. Nothing here can run it, so its headers are read."""

import json
import struct

import pytest

from tritforge.engine.installed import ALL_TOOLS
from tritforge.host.outputs import Output
from tritforge.host.paths import Home

pytestmark = pytest.mark.macos

FOLDER = Home.find().output(Output.RELEASE) / "macos/prebuilt"
MACH_O_64, ARM64 = 0xFEEDFACF, 0x0100000C
NEEDS, SEARCHES, SIGNATURE = 0xC, 0x8000001C, 0x1D
MACOS_14 = struct.pack("<4I", 0x32, 32, 1, 14 << 16)  # the command that names the oldest system


def load_commands(file):
    """The text of each, by its kind."""
    data, at, found = file.read_bytes(), 32, {}
    magic, cpu, _, _, count = struct.unpack_from("<5I", data)
    assert (magic, cpu) == (MACH_O_64, ARM64)
    for _ in range(count):
        kind, size, text = struct.unpack_from("<3I", data, at)
        found.setdefault(kind, []).append(data[at + text : at + size].partition(b"\0")[0].decode("latin-1"))
        at += size
    return found


def test_every_file_is_signed_for_arm64_and_finds_its_libraries_beside_itself():
    listing = json.loads((FOLDER / "prebuilt.json").read_bytes())
    assert listing["isas"] == ["neon_i8mm", "neon_dot", "neon", "portable"]
    assert {*ALL_TOOLS, "libllama.dylib"} <= set(listing["files"])
    for name in [*listing["files"], *(f"{isa}-libtritforge-kernels.dylib" for isa in listing["isas"])]:
        commands = load_commands(FOLDER / name)
        ours = [library for library in commands[NEEDS] if not library.startswith("/usr/lib/")]
        assert MACOS_14 in (FOLDER / name).read_bytes()[: 1 << 14]
        assert SIGNATURE in commands  # Apple silicon runs nothing without one
        assert all(library.startswith("@rpath/") and (FOLDER / library[7:]).is_file() for library in ours)
        assert not ours or "@loader_path" in commands[SEARCHES]


def test_the_engine_and_the_kernels_name_each_other():
    assert b"libtritforge-kernels.dylib" in (FOLDER / "libggml-cpu.dylib").read_bytes()
    assert b"_tritforge_kernels" in (FOLDER / "neon_i8mm-libtritforge-kernels.dylib").read_bytes()
