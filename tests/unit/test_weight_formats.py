"""A weight format is one row, from which the rest of the package learns of it."""

import json
import os
import subprocess
import sys

import numpy as np

import group_models
from gguf_samples import decoded, tensor_types
from tritforge.convert.conversion import convert_file
from tritforge.formats.layouts import LAYOUT_BY_NAME
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.paths import ROOT

# The row is added before anything else is imported, as if it stood in the table.
WITH_A_NEW_ROW = """
import json, sys
from argparse import ArgumentParser
from pathlib import Path
from tritforge.formats.weight_formats import FORMATS, Runs, WeightFormat

FORMATS["bits"] = WeightFormat(
    name="bits", type_id=200, file_type=201, base=2, runs=(Runs(2, 8, 8),), scale_first=False,
    layout="q1_0", narrower="q2_0",
)
from tritforge.cli import options
from tritforge.formats.gguf_header import read_header
from tritforge.runtime.footprint import repacked_bytes
from tritforge.store.variants import find_variants

options.add_conversion(parser := ArgumentParser())
said = {
    "offered": parser.parse_args(["-q", "BITS"]).quant_type == "bits" and "bits:" in parser.format_help(),
    "kinds": [each.kind for each in find_variants({"a-BITS.gguf": 1, "b-Q1_0.gguf": 1})],
    "loaded": repacked_bytes(200, 1800),
    "numpy": "numpy" in sys.modules,
}
from tritforge.convert.conversion import convert_file
from tritforge.shapes.published import Published

checkpoint, new, old = map(Path, sys.argv[1:])
convert_file(checkpoint, new, quant="bits")
convert_file(new, old, quant="q1_0")
header = read_header(new)
published = Published.of(header)
said |= {"file": [header.metadata["general.file_type"], published.weights, published.layouts]}
print(json.dumps(said))
"""


def test_a_new_row_is_offered_chosen_sized_written_and_read(tmp_path):
    group_models.grouped(folder := tmp_path / "model", one_bit=True)
    new, through, direct = (tmp_path / f"{name}.gguf" for name in ("new", "through", "direct"))
    command = [sys.executable, "-c", WITH_A_NEW_ROW, folder, new, through]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT / "codegen")})
    assert json.loads(output) == {
        "offered": True,
        "kinds": [2, 2],
        "loaded": 1800,
        "numpy": False,
        "file": [201, ["bits"], ["q1_0"]],
    }
    convert_file(folder, direct, quant="q1_0")
    assert tensor_types(through) == tensor_types(direct)
    np.testing.assert_equal(decoded(through), decoded(direct))


def test_the_rows_agree_with_their_layouts():
    for row in FORMATS.values():
        layout = LAYOUT_BY_NAME[row.layout]
        assert layout.group_bytes
        assert layout.binary == row.binary
