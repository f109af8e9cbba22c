"""kernels/abi.py describes the structures of tritforge_kernels.h as a compiler lays them out."""

import ctypes
import re
import subprocess

import pytest

from tritforge.formats.ggml_types import KERNEL_GROUP
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.host.compilers import find_compilers
from tritforge.host.paths import KERNEL_ABI, TEMPLATES
from tritforge.kernels import abi, plan
from tritforge.shapes.tiles import ROW_STEP

HEADER = KERNEL_ABI.read_text("utf-8")
STRUCTURES = re.findall(r"typedef struct (tf_\w+) \{", HEADER)


def assert_compiles(tmp_path, facts, code=""):
    lines = ['#include "matmul/kernel.h"', '#include "matmul/layouts.h"', code]
    lines += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    (tmp_path / "facts.c").write_text("\n".join(lines), "utf-8")
    flags = ["-std=c11", "-Werror=missing-field-initializers", "-I", TEMPLATES]
    command = [*find_compilers().c, *flags, "-c", "facts.c", "-o", "facts.o"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def zero(kind):
    return "{ 0 }" if issubclass(kind, ctypes.Structure | ctypes.Array) else "0"


@pytest.mark.parametrize("name", STRUCTURES)
def test_sizes_and_offsets(tmp_path, name):
    mirror = getattr(abi, name.removeprefix("tf_").title().replace("_", ""))
    facts = [f"sizeof({name}) == {ctypes.sizeof(mirror)}", f"_Alignof({name}) == {ctypes.alignment(mirror)}"]
    for field, kind in mirror._fields_:
        member = f"(({name} *) 0)->{field}"
        facts += [
            f"offsetof({name}, {field}) == {getattr(mirror, field).offset}",
            f"sizeof({member}) == {ctypes.sizeof(kind)}",
            f"_Generic({member}, float: 1, default: 0) == {int(kind is ctypes.c_float)}",
        ]
    # A field that only the header has may lie in padding, where it moves nothing.
    every_field = f"{name} whole = {{ {', '.join(zero(kind) for _, kind in mirror._fields_)} }};"
    assert_compiles(tmp_path, facts, every_field)


def test_every_structure_is_compared():
    mirrors = [each for each in vars(abi).values() if hasattr(each, "_fields_")]
    assert len(mirrors) == len(STRUCTURES) + 1  # tf_kernel is private, but for its first field


def test_constants(tmp_path):
    values = {
        "TF_ABI_VERSION": abi.ABI_VERSION,
        "TF_ALIGNMENT": abi.ALIGNMENT,
        "TF_MOST_MATRICES": abi.MOST_MATRICES,
        "TF_CHUNK": abi.CHUNK,
        "TF_GROUP": KERNEL_GROUP,
        "TF_ROW_STEP": ROW_STEP,
        "TF_MOST_DEPTH": plan.MOST_HEAD_SIZE,
        "TF_STATE_STEP": plan.STATE_STEP,
        "TF_NO_GATE": abi.GATES.index(None),
        "TF_SILU": abi.GATES.index("silu"),
        "TF_RELU_SQUARED": abi.GATES.index("relu2"),
        "offsetof(tf_kernel, name)": abi.Kernel.name.offset,
        **{f"TF_{name}": number for number, name in enumerate(abi.TYPES)},
    }
    assert_compiles(tmp_path, [f"{name} == {value}" for name, value in values.items()])


def test_the_bytes_of_a_packed_group(tmp_path):
    source = (TEMPLATES / "matmul/layouts.c").read_text("utf-8")
    facts = []
    for layout in LAYOUT_BY_NAME.values():
        scales, codes = re.search(rf"^LAYOUT\({layout.name}, *(\w+), *(\w+),", source, re.M).groups()
        bytes_of_a_row = f"{scales} + {codes} == {layout.group_bytes} * PANEL_ROWS"
        facts.append(bytes_of_a_row if layout.group_bytes else f"{scales} == 0")
    assert_compiles(tmp_path, facts)
