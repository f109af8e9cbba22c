"""What a set-up says about its kernels."""

from types import SimpleNamespace

import pytest

from tritforge.architectures.dimensions import Matmul
from tritforge.cli.commands.setup import _report_kernels
from tritforge.host.threads import Threads
from tritforge.kernels.plan import make_plan
from tritforge.shapes.tiles import Tile
from tritforge.targets import ISAS


@pytest.mark.parametrize(("isa", "said"), [("avx512_vbmi", "; tiles tuned on"), ("avx2", "; default tiles")])
def test_tiles_that_an_instruction_set_inherits_count_as_its_own(isa, said):
    shape, notes = Matmul(256, 256), []
    tiles = [Tile(kernel="i2_s", isa="avx512_vnni", shape=shape, rows=16, tokens=4, from_tokens=2)]
    result = SimpleNamespace(
        layout="i2_s", plan=make_plan(ISAS[isa], []), listed=None, matmuls=[shape], tiles=tiles, outcomes=[]
    )
    _report_kernels(result, Threads(1, 1), False, SimpleNamespace(note=notes.append))
    assert said in notes[0]
