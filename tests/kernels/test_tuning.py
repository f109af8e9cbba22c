"""The tuner's judgement on made-up timings, its records, and whole searches. Nothing here asserts a time."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest

import tiny_models
from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.architectures.llama import LLAMA
from tritforge.errors import ShapeError
from tritforge.host.compilers import find_compilers
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.plan import choice_of, tiles_in_force
from tritforge.kernels.tuning.cache import Results
from tritforge.kernels.tuning.candidates import RANGES, candidates, tile_for
from tritforge.kernels.tuning.contest import hold_contest
from tritforge.kernels.tuning.search import Machine, Outcome
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.saving import save_tiles
from tritforge.shapes.shape_file import read_shape_file, read_tiles, tile_fields
from tritforge.shapes.tiles import LAYOUTS, Tile
from tritforge.shapes.yaml_fields import read_document
from tritforge.targets import ISAS

SMALL = Dimensions(1024, 2048, 1, 8, 8, 128, 512)  # just large enough to be tuned
SQUARE = Matmul(1024, 1024)
TUNED = Tile("i2_s", "portable", SQUARE, 1, 32, 1, job_rows=128, tuned_on="Some CPU, 2 threads")
SHAPE_FILE = """\
# Mine.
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


def noisy_machine(true_seconds, seed):
    """Each round has a pace of its own, varying by half, and each timing 5% of noise beyond that."""
    rng = random.Random(seed)

    def run_round(indices, backwards):
        pace = rng.uniform(1, 1.5)
        return [true_seconds[index] * pace * rng.lognormvariate(0, 0.05) for index in indices]

    return run_round


def test_noise_alone_seldom_unseats_the_default():
    winners = [hold_contest(noisy_machine([1] * 12, seed), 12, math.inf)[0] for seed in range(300)]
    assert winners.count(0) >= 290


def test_a_real_gain_is_found():
    results = [hold_contest(noisy_machine([1, 1.1, 1, 0.8, 0.97], seed), 5, math.inf) for seed in range(100)]
    assert [winner for winner, _ in results] == [3] * 100
    assert np.median([gain for _, gain in results]) == pytest.approx(1.25, abs=0.02)


def test_past_the_deadline_nothing_is_timed():
    assert hold_contest(pytest.fail, 5, -math.inf) == (0, 1)


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
def test_every_candidate_can_be_saved_and_read_back(isa, tmp_path):
    for layout in LAYOUTS:
        for batches in RANGES:
            default = tile_for(tiles_in_force(layout, isa, SQUARE, ()), batches)
            tiles = candidates(default, isa, batches, thorough=True)
            assert tiles[0] == default
            assert len(tiles) > 2
            for tile in tiles:
                (tmp_path / "tiles").write_text(json.dumps([tile_fields(tile)]))
                assert read_tiles(read_document(tmp_path / "tiles"), [SQUARE]) == (tile,)


def test_results_belong_to_one_machine_and_one_starting_point(tmp_path, monkeypatch):
    home, machine = Home(tmp_path, tmp_path), Machine(ISAS["portable"], find_compilers(), 2)
    Results(home, machine).store([Outcome(RANGES[0], TUNED, TUNED, 1.1)], ())
    assert Results(home, machine).best_tiles(LLAMA.matmuls(SMALL), ()) == [TUNED]
    assert SQUARE not in Results(home, machine).untuned("i2_s", LLAMA.matmuls(SMALL), ())

    assert Results(home, replace(machine, threads=3)).best_tiles(LLAMA.matmuls(SMALL), ()) == []
    edited = replace(TUNED, job_rows=64)
    assert Results(home, machine).best_tiles(LLAMA.matmuls(SMALL), [edited]) == [edited]
    assert SQUARE in Results(home, machine).untuned("i2_s", LLAMA.matmuls(SMALL), [edited])
    assert SQUARE not in Results(home, machine).untuned(
        "i2_s", LLAMA.matmuls(SMALL), [replace(edited, tuned_on=None)]
    )
    for changed in ("templates_digest", "cpu_name"):
        with monkeypatch.context() as patch:
            patch.setattr(f"tritforge.kernels.tuning.cache.{changed}", lambda: "another")
            assert Results(home, machine).best_tiles(LLAMA.matmuls(SMALL), ()) == []

    next(tmp_path.rglob("*.json")).write_text('[{"rows": "1; evil"')
    assert Results(home, machine).best_tiles(LLAMA.matmuls(SMALL), ()) == []


def test_saving_keeps_comments_other_models_and_other_tiles(tmp_path):
    path = tmp_path / "small.yaml"
    path.write_text(SHAPE_FILE)
    neon, newer = replace(TUNED, isa="neon"), replace(TUNED, job_rows=256)
    for tiles in ([TUNED, neon], [newer]):
        save_tiles(read_shape_file(path)[0], tiles)
    assert [model.tiles for model in read_shape_file(path)] == [(neon, newer), ()]
    assert [
        line for line in path.read_text().splitlines() if "tiles" not in line and "kernel" not in line
    ] == SHAPE_FILE.splitlines()


def test_a_comment_below_a_replaced_tile_survives(tmp_path):
    path = tmp_path / "small.yaml"
    path.write_text(
        SHAPE_FILE.replace("512\n", f"512\n    tiles:\n      - {json.dumps(tile_fields(TUNED))}\n", 1)
    )
    save_tiles(read_shape_file(path)[0], [replace(TUNED, job_rows=256)])
    assert read_shape_file(path)[0].tiles[0].job_rows == 256
    assert "# The second." in path.read_text()


def test_saving_through_an_alias_is_refused_and_loses_nothing(tmp_path):
    path = tmp_path / "small.yaml"
    text = SHAPE_FILE.replace("- name: Small", "- &small\n    name: Small") + "  - {<<: *small, name: Twin}\n"
    path.write_text(text)
    with pytest.raises(ShapeError, match="write out the file's aliases"):
        save_tiles(read_shape_file(path)[0], [TUNED])
    assert path.read_text() == text


def test_set_up_searches_once_unless_told_not_to(user):
    folder = tiny_models.build(user.cwd / "small", dimensions=SMALL).folder

    def set_up(*flags):
        said = user.setup("-md", folder, *flags).stderr
        return "Tuning" in said, user.run("-p", "one two three " * 9, "-n", "8", "-temp", "0").stdout

    searched, texts = zip(set_up("-p"), set_up(), set_up(), strict=True)
    assert searched == (False, True, False)
    assert len(set(texts)) == 1
    assert "Tuning" not in user.setup().stderr  # the bundled model


def test_tune_installs_and_saves_what_it_reports(user):
    shapes = user.cwd / "shapes"
    shapes.mkdir()
    (shapes / "small.yaml").write_text(SHAPE_FILE)
    result = user.tritforge("tune", "Other", "--shapes", shapes, "-t", "1", "--save", "--json")
    records = json.loads(result.stdout)
    assert [record["tile"]["from_tokens"] for record in records] == [
        batches.from_tokens for batches in RANGES
    ]

    saved = load_catalog([shapes])[-1].tiles
    library = KernelLibrary(user.home.bin / KERNEL_LIBRARY)
    for record, batches in zip(records, RANGES, strict=True):
        tile = tile_for(list(saved), batches)
        assert tile_fields(tile) == record["tile"]
        assert tile.tuned_on.endswith(", 1 thread")
        assert (
            library.choose("i2_s", tile.shape, batches.timed_at).name
            == choice_of(tile, ISAS[tile.isa]).kernel.name
        )
