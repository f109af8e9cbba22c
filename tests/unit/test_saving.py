"""What `tune --save` does to a shape file, given the results of a search."""

import json
import re
import stat
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest

import tiny_models
from tritforge.architectures.dimensions import Matmul
from tritforge.architectures.llama import LLAMA
from tritforge.cli.main import main
from tritforge.errors import ShapeError
from tritforge.host.paths import SHAPES, Home
from tritforge.host.threads import Threads
from tritforge.kernels.plan import tiles_in_force
from tritforge.kernels.tuning.candidates import RANGES, tile_for
from tritforge.kernels.tuning.search import Outcome
from tritforge.kernels.workshop import Workshop
from tritforge.shapes.catalog import find_listed, load_catalog
from tritforge.shapes.saving import save_new_model, save_tiles
from tritforge.shapes.shape_file import read_shape_file, tile_fields
from tritforge.shapes.tiles import Tile

TUNED = Tile(
    "i2_s", "portable", Matmul(1024, 1024), 1, 32, 1, job_rows=128, tuned_on="Some CPU #2, 2 threads"
)
NEON, NEWER = replace(TUNED, isa="neon"), replace(TUNED, job_rows=256)
ROW, NEON_ROW = (json.dumps(tile_fields(tile)) for tile in (TUNED, NEON))
NEWER_ROW = (
    "{kernel: i2_s, isa: portable, shape: [1024, 1024], from_tokens: 1, rows: 32, tokens: 1, job_rows: 256, "
    "tuned_on: 'Some CPU #2, 2 threads'}"
)
SHAPE_FILE = """\
# Mine, für 速度 🙂.
family: small
models:
  - name: Small  # the first
    hidden_size: 1024
    intermediate_size: 2048
    num_hidden_layers: 1
    num_attention_heads: 8
    vocab_size: 512

  # The second.
  - name: Other
    hidden_size: 512
    intermediate_size: 512
    num_hidden_layers: 1
    num_attention_heads: 1
    vocab_size: 300
"""


def with_tiles(text):
    return SHAPE_FILE.replace("512\n", f"512\n{text}", 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "small.yaml"


def saved(path, data, tiles, index=0):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    save_tiles(read_shape_file(path)[index], tiles)
    assert set(read_shape_file(path)[index].tiles) == set(tiles)
    return path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_the_changed_tiles_line_is_written(path, newline, encoding):
    def file(row):
        text = with_tiles(f"    tiles:  # mine\n    - {row}\n    # ARM\n    -   {NEON_ROW}  # slow\n")
        return text.replace("\n", newline).encode(encoding)

    assert saved(path, file(ROW), [NEON, NEWER]) == file(NEWER_ROW)


def test_a_first_tile_is_added_below_the_models_keys(path):
    new = f"    tiles:\n      - {NEWER_ROW}"
    assert saved(path, SHAPE_FILE, [NEWER]).decode() == with_tiles(new + "\n")
    unended = SHAPE_FILE.replace("hidden_size: 512", "hidden_size: 1024").rstrip() + "  # the end"
    assert saved(path, unended, [NEWER], 1).decode() == f"{unended}\n{new}"


def test_new_tiles_join_their_matrix_in_the_order_of_their_batches(path):
    middle, last = replace(TUNED, from_tokens=6), replace(TUNED, from_tokens=16)
    text = with_tiles(f"    tiles:\n      - {json.dumps(tile_fields(middle))}\n      - {NEON_ROW}\n")
    saved(path, text, [NEON, TUNED, middle, last])
    assert read_shape_file(path)[0].tiles == (TUNED, middle, last, NEON)


BLOCK = (
    "kernel: i2_s  # one\n        # two\n        isa: neon\n        shape:\n        - 1024\n        - 1024\n"
)
SIZES = (
    "hidden_size: 1024, intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 8, vocab_size: 9"
)
FORMS = {
    "one line": with_tiles(f"    tiles:\n      - {ROW}  # one\n      # two\n"),
    "many lines": with_tiles(f"    tiles:\n      - {BLOCK}        rows: 16\n        tokens: 1  # three\n"),
    "dash alone": with_tiles(f"    tiles:\n      -  # one\n        {ROW}\n"),
    "brackets": with_tiles(f"    tiles: [  # one\n      {ROW},  # two\n      {NEON_ROW}]  # three\n"),
    "empty": with_tiles("    tiles: []  # one\n"),
    "null": with_tiles("    tiles:  # one\n    head_dim: 128\n"),
    "merged": with_tiles(f"    <<: {{tiles: [{ROW}]}}\n"),
    "braces": f"family: a\nmodels:\n- {{name: A, {SIZES},  # one\n  }}\n",
    "braces with tiles": f"{{family: a, models: [{{name: A, tiles: [{ROW}  # one\n], {SIZES}}}]}}",
    "alias": f"family: a\nmodels:\n- {{name: A, {SIZES}, tiles: &t [{ROW}]}}\n"
    f"- {{name: B, {SIZES}, tiles: *t}}",
}


@pytest.mark.parametrize("tiles", [[NEWER, NEON], []], ids=["two", "none"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_list_is_saved_with_its_comments(path, form, tiles):
    text = saved(path, FORMS[form], tiles, index=int(form == "alias")).decode()
    assert re.findall("#(?!2).*", text) == re.findall("#(?!2).*", FORMS[form])
    assert text.count("#2") == len(tiles) + (form in ("merged", "alias"))


@pytest.mark.parametrize(
    "text",
    [
        SHAPE_FILE.replace("- name: Small", "- &small\n    name: Small") + "  - {<<: *small, name: Twin}\n",
        with_tiles(f"    tiles:\n      - &old {ROW}\n      - {{<<: *old, isa: neon}}\n"),
        f"family: a\n<<: {{models: [{{name: A, {SIZES}}}]}}",
    ],
)
def test_saving_through_an_alias_is_refused_and_loses_nothing(path, text):
    path.write_bytes(text.encode())
    with pytest.raises(ShapeError, match="write out the file's aliases"):
        save_tiles(read_shape_file(path)[0], [NEWER, NEON])
    assert [file.read_bytes() for file in path.parent.iterdir()] == [text.encode()]


def test_a_files_mode_and_a_link_to_it_stay(path):
    real = path.with_name("real")
    real.touch(0o600)
    path.symlink_to(real)
    saved(path, SHAPE_FILE, [TUNED])
    assert (path.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o600)


@pytest.mark.parametrize("edited", [SHAPE_FILE.replace("Small", "Renamed"), FORMS["one line"]])
def test_a_model_that_was_edited_during_the_search_is_left_alone(path, edited):
    path.write_bytes(SHAPE_FILE.encode())
    model = read_shape_file(path)[0]
    path.write_bytes(edited.encode())
    with pytest.raises(ShapeError, match=r"Small was changed or renamed in .*; tune it again"):
        save_tiles(model, [NEWER])
    assert path.read_bytes() == edited.encode()


def test_a_new_model_takes_no_other_ones_name_or_file(tmp_path):
    (tmp_path / "llama-256x2-2.YML").write_text("mine")
    catalog = [replace(load_catalog()[0], name="Llama-256x2")]
    assert save_new_model(tmp_path, LLAMA, tiny_models.TINY, [], catalog).name == "llama-256x2-3"


@pytest.fixture
def tune(tmp_path, monkeypatch, capsys):
    """Runs `tune --save` in a home of its own, where one race is won, or none. Returns what it said."""
    monkeypatch.setenv("TRITFORGE_HOME", str(tmp_path / "home"))
    for variable in ("CC", "CXX"):
        monkeypatch.setenv(variable, sys.executable)
    monkeypatch.setattr(Workshop, "install", lambda *arguments: None)
    monkeypatch.setattr("tritforge.pipeline.KernelLibrary", lambda path: None)
    monkeypatch.setattr("tritforge.pipeline.ensure_speeds", lambda *arguments: None)
    monkeypatch.setattr("tritforge.pipeline.search_threads", lambda *arguments: Threads(1, 1))
    monkeypatch.setattr("tritforge.cli.commands.tune.copy_of_engine", lambda *arguments: nullcontext())
    monkeypatch.setattr("tritforge.cli.commands.tune.compare", lambda *arguments: [])

    def tune(*arguments, gain=1.1):
        def search(home, machine, layout, shapes, incumbents, *rest):
            before = tile_for(tiles_in_force(layout, machine.isa, shapes[0], incumbents), RANGES[0])
            after = replace(before, threads=1, job_rows=4096, tuned_on="Some CPU")
            return [Outcome(RANGES[0], before, after, gain, 1)]

        monkeypatch.setattr("tritforge.kernels.workshop.search", search)
        assert main(["tune", *map(str, arguments), "--isa", "portable", "--save"]) == 0
        return " ".join(capsys.readouterr().err.split())

    return tune


def test_a_shipped_model_is_saved_in_the_home_once_it_has_improved(tune):
    shipped = {path: path.read_bytes() for path in SHAPES.iterdir()}
    before = find_listed(load_catalog(), "Falcon-E-1B")
    assert "no tile was improved" in tune("Falcon-E-1B", gain=1)
    assert not Home.find().shapes.exists()

    tune("Falcon-E-1B")
    after = find_listed(load_catalog(), "Falcon-E-1B")
    assert after.path == Home.find().shapes / "falcon-e.yaml"
    assert tuple(tile for tile in after.tiles if tile.job_rows != 4096 or tile.threads != 1) == before.tiles
    assert len(after.tiles) == len(before.tiles) + 1
    assert {path: path.read_bytes() for path in SHAPES.iterdir()} == shipped


def test_a_hand_written_tile_must_be_beaten_and_is_then_named(tune, path):
    mine = "      - {kernel: i2_s, isa: portable, shape: [1024, 1024], rows: 16, tokens: 1}\n"
    text = with_tiles(f"    tiles:\n{mine}")
    path.write_bytes(text.encode())
    tune("Small", "--shapes", path.parent, gain=1)
    assert path.read_bytes() == text.encode()
    said = tune("Small", "--shapes", path.parent)
    assert "at batches of 1 on 1 thread: i2_s_16x1__portable (jobs of 4096 x 16) replaces your own" in said
    assert [(t.threads, t.job_rows) for t in read_shape_file(path)[0].tiles] == [(None, None), (1, 4096)]


def test_an_unlisted_model_is_named_for_its_contents(tune, tmp_path):
    tune(tiny_models.build(tmp_path / "Downloads").folder)
    (model,) = read_shape_file(Home.find().shapes / "llama-256x2.yaml")
    assert (model.name, model.dimensions, model.tiles[0].job_rows) == ("llama-256x2", tiny_models.TINY, 4096)
