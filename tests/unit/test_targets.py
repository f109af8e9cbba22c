"""The table of instruction sets, and choosing from it."""

import sys
from dataclasses import replace

import pytest

from tritforge.architectures.dimensions import Matmul
from tritforge.errors import BuildError
from tritforge.host.compilers import Compilers
from tritforge.host.paths import TEMPLATES
from tritforge.kernels.plan import make_plan
from tritforge.kernels.render import export_sources, render
from tritforge.shapes.tiles import Tile
from tritforge.targets import ISAS, DefaultTiles, Isa, Starts, choose_isa

KNOWS_ALL = Compilers((sys.executable, "-Sc", "pass"), ())
KNOWS_NOTHING = Compilers((sys.executable, "-Sc", "raise SystemExit(1)"), ())


def test_an_instruction_set_that_the_compiler_lacks_is_passed_over(monkeypatch):
    monkeypatch.setattr("tritforge.targets.cpu_features", lambda: frozenset(["avx2", "avx_vnni"]))
    assert choose_isa(KNOWS_ALL).name == "avx_vnni"
    assert choose_isa(KNOWS_NOTHING).name == "avx2"
    with pytest.raises(BuildError, match="cannot compile avx_vnni kernels; name a newer compiler"):
        choose_isa(KNOWS_NOTHING, "avx_vnni")
    with pytest.raises(BuildError, match="cannot run neon kernels; use --isa avx2"):
        choose_isa(KNOWS_NOTHING, "neon")
    monkeypatch.setattr("tritforge.targets.cpu_features", frozenset)
    assert choose_isa(KNOWS_ALL).name == "portable"


def test_features_that_a_virtual_machine_hides_are_not_compiled_in(monkeypatch):
    monkeypatch.setattr("tritforge.targets.cpu_features", lambda: frozenset(["avx2", "f16c"]))
    assert ISAS["avx2"].flags == ("-mavx2", "-mf16c")
    assert ISAS["avx512"].flags[-2:] == ("-mf16c", "-mfma")  # for another machine


def test_avx512_without_vnni_has_kernels_of_its_own(monkeypatch):
    skylake = frozenset(["avx2", "avx512f", "avx512bw", "avx512vl"])
    monkeypatch.setattr("tritforge.targets.cpu_features", lambda: skylake)
    assert choose_isa(KNOWS_ALL).name == "avx512"


def test_a_new_row_is_all_that_a_template_needs(monkeypatch):
    row = Isa(
        name="new",
        architecture="x86_64",
        oldest_cpu=None,
        vector_bytes=64,
        registers=32,
        dot_product=True,
        multiply="x86.c.j2",
        extends="avx_vnni",
        tiles=DefaultTiles(batch=(16, 5), ternary=Starts(unpacking=8), triples=Starts(), binary=Starts()),
    )
    monkeypatch.setitem(ISAS, row.name, row)
    sources = render(make_plan(row, []))
    assert "__m512i" in sources["i2_s_16x5__new.c"]
    assert "dpbusd" in sources["i2_s_16x5__new.c"]
    assert "dpbusd" in sources["head__new.c"]
    assert "tl2_32x1__avx2.c" in sources


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
def test_templates_go_by_features_and_never_by_the_name(isa, monkeypatch):
    def text(row):
        sources = render(make_plan(row, []))
        return sorted(each.replace("renamed", isa.name) for each in sources.values())

    monkeypatch.setitem(ISAS, "renamed", replace(isa, name="renamed"))
    assert text(ISAS["renamed"]) == text(isa)


def test_no_vector_may_alias():
    """GCC 9 cannot initialise an array of such vectors, and few machines have it to say so."""
    assert not [path for path in TEMPLATES.rglob("*.*") if "may_alias" in path.read_text()]


def test_an_export_replaces_the_kernels_of_the_last_one_and_nothing_else(tmp_path):
    (tmp_path / "other_tile.c").write_text("// Generated from templates/tile.c.j2; edit that.\n")
    (tmp_path / "mine.c").write_text("// Mine.\n")
    export_sources({"library.c": "", "matmul/product.c": ""}, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"mine.c", "library.c", "matmul"}


def test_vbmi_runs_the_tiles_of_vnni_unless_it_has_its_own():
    shape = Matmul(2048, 2048)
    vnni = Tile("tl1", "avx512_vnni", shape, 1, rows=32, tokens=1, job_rows=192)
    vbmi = Tile("tl1", "avx512_vbmi", shape, 1, rows=32, tokens=1, job_rows=320)

    def job_rows(isa, tiles):
        return make_plan(ISAS[isa], [([shape], tiles)]).choices_for("tl1", shape)[0].job_rows

    assert job_rows("avx512_vbmi", [vnni]) == 192
    assert job_rows("avx512_vbmi", [vbmi, vnni]) == 320
    assert job_rows("avx512_vnni", [vbmi]) == job_rows("avx512_vnni", []) != 320
