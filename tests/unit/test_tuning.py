"""The tuner's judgement on made-up timings, and its records."""

import json
import math
import random
from dataclasses import replace
from itertools import takewhile
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.architectures.llama import LLAMA
from tritforge.host.compilers import Compilers
from tritforge.host.paths import SHAPES, Home
from tritforge.host.progress import SILENT
from tritforge.kernels.plan import choice_of, make_plan, tiles_in_force
from tritforge.kernels.tuning.cache import Results
from tritforge.kernels.tuning.candidates import RANGES, candidates, leading_matmuls, tile_for
from tritforge.kernels.tuning.contest import hold_contest
from tritforge.kernels.tuning.search import Machine, Outcome, search
from tritforge.kernels.tuning.winners import with_winners, without_redundant
from tritforge.kernels.workshop import Workshop
from tritforge.shapes.shape_file import read_shape_file, read_tiles, tile_fields
from tritforge.shapes.tiles import LAYOUTS, Tile
from tritforge.shapes.yaml_fields import read_document
from tritforge.targets import ISAS

SMALL = Dimensions(1024, 2048, 1, 8, 8, 128, 512)  # just large enough to be tuned
SQUARE = Matmul(1024, 1024)
TUNED = Tile(
    "i2_s", "portable", SQUARE, 1, 32, 1, to_tokens=1, threads=2, job_rows=128, tuned_on="Some CPU, 2 threads"
)
SHIPPED = [model for path in SHAPES.glob("*.yaml") for model in read_shape_file(path)]
MACHINE = Machine(ISAS["portable"], Compilers(("cc",), ()), 2)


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
    assert hold_contest(pytest.fail, 5, -math.inf) is None


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
def test_every_candidate_can_be_saved_and_read_back(isa, tmp_path):
    for layout in LAYOUTS:
        for batches in RANGES:
            default = tile_for(tiles_in_force(layout, isa, SQUARE, ()), batches)
            tiles = candidates(default, isa, batches, 16, thorough=True)
            assert tiles[0] == default
            assert len(tiles) > 2
            tiles = [replace(tile, from_tokens=start) for start, tile in enumerate(tiles, 1)]
            (tmp_path / "tiles").write_text(json.dumps([tile_fields(tile) for tile in tiles]))
            assert read_tiles(read_document(tmp_path / "tiles"), [SQUARE]) == tuple(tiles)


def test_results_belong_to_one_machine_and_one_starting_point(tmp_path, monkeypatch):
    home, machine = Home(tmp_path, tmp_path), MACHINE
    Results(home, machine).store([Outcome(RANGES[0], TUNED, TUNED, 1.1, 2)], ())
    assert Results(home, machine).best_tiles(LLAMA.matmuls(SMALL), ()) == [TUNED]
    assert SQUARE not in Results(home, machine).untuned("i2_s", LLAMA.matmuls(SMALL), ())

    assert SQUARE in Results(home, replace(machine, threads=3)).untuned("i2_s", LLAMA.matmuls(SMALL), ())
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


def test_results_for_other_numbers_of_threads_are_kept(tmp_path):
    home, on_eight = Home(tmp_path, tmp_path), replace(TUNED, threads=8, job_rows=64)
    for tile in (TUNED, on_eight):
        results = Results(home, replace(MACHINE, threads=tile.threads))
        results.store([Outcome(RANGES[0], tile, tile, 1.1, tile.threads)], ())
    assert Results(home, MACHINE).best_tiles([SQUARE], ()) == [TUNED, on_eight]


@pytest.fixture
def searched(tmp_path, monkeypatch):
    """Searches with made-up seconds for each tile and batch size. Also returns all that was raced."""

    def searched(seconds, shapes=(SQUARE,), machine=MACHINE):
        raced = []

        def race(track, tiles, shape, tokens, threads):
            raced.extend((tile, tokens) for tile in tiles)
            timed = [replace(tile, shape=shape) for tile in tiles]
            return SimpleNamespace(round=lambda indices, _: [seconds(timed[i], tokens) for i in indices])

        monkeypatch.setattr("tritforge.kernels.tuning.search._compile", lambda *arguments: None)
        monkeypatch.setattr("tritforge.kernels.tuning.search.Track.race", race)
        return search(Home(tmp_path, tmp_path), machine, "i2_s", shapes, (), True, SILENT), raced

    return searched


def test_a_winner_changes_nothing_on_another_number_of_threads(searched):
    machine = replace(MACHINE, threads=16, generation_threads=6)
    outcomes, _ = searched(lambda tile, tokens: 0.5 if tile.job_columns else 1, machine=machine)
    tiles = with_winners(machine.isa, (), outcomes)
    assert {(tile.from_tokens == 1, tile.threads) for tile in tiles} == {(True, 6), (False, 16)}

    tuned, untuned = (make_plan(machine.isa, [([SQUARE], own)]) for own in (tiles, ()))
    assert tuned.choices_for("i2_s", SQUARE, 16)[-1].job_columns
    assert tuned.choices_for("i2_s", SQUARE, 8) == untuned.choices_for("i2_s", SQUARE)


def test_a_winner_must_not_lose_elsewhere_in_its_range(searched):
    outcomes, _ = searched(lambda tile, tokens: (1.2 if tokens == 512 else 0.5) if tile.job_columns else 1)
    assert {outcome.batches.timed_at: outcome.gain for outcome in outcomes[-2:]} == {24: 2, 128: 1}


def test_a_winner_must_not_lose_in_a_stack(searched):
    outcomes, _ = searched(lambda tile, _: (0.5 if tile.shape == SQUARE else 1.2) if tile.job_columns else 1)
    assert {outcome.gain for outcome in outcomes} == {1}


def test_a_kernel_far_behind_on_two_matrices_is_not_tried_on_a_third(searched):
    shapes = [Matmul(4096, 1024), Matmul(2048, 1024), SQUARE]
    _, raced = searched(lambda tile, tokens: 1 if tile.method == "token_tables" else 2, shapes)
    long = [tile for tile, tokens in raced if tokens == 128]
    assert {tile.shape for tile in long if tile.method is None} == set(shapes[:2])
    assert {tile.shape for tile in long if tile.job_rows} == set(shapes)


def test_keys_and_values_are_not_tuned_unless_another_matrix_is_like_them():
    grouped = replace(SMALL, num_key_value_heads=2)
    left_out = set(LLAMA.matmuls(grouped)) - set(leading_matmuls(LLAMA, grouped, LLAMA.matmuls(grouped)))
    assert left_out == {Matmul(256, 1024)}
    assert leading_matmuls(LLAMA, SMALL, LLAMA.matmuls(SMALL)) == list(LLAMA.matmuls(SMALL))


SIZES = st.sampled_from([1, 2, 3, 5, 6, 10, 15, 16, 30, 63, 64, 200])


def by_batch_size(isa, tiles):
    choices = {}
    for tile in tiles_in_force("i2_s", isa, SQUARE, tiles):
        choices |= dict.fromkeys(range(tile.from_tokens, 210), replace(choice_of(tile, isa), from_tokens=0))
    return choices


@settings(max_examples=40)
@given(
    isa=st.sampled_from(list(ISAS.values())),
    spans=st.sets(st.tuples(SIZES, st.none() | SIZES), max_size=4),
    won=st.sets(st.sampled_from(RANGES)),
)
def test_a_winner_takes_only_the_batch_sizes_of_the_tile_that_it_beat(isa, spans, won):
    spans = sorted({(start, end and max(start, end)) for start, end in spans}, key=str)
    own = [
        Tile("i2_s", isa.name, SQUARE, start, 16, 2, to_tokens=end, job_tokens=number)
        for number, (start, end) in enumerate(spans, 1)
    ]
    elsewhere = [replace(TUNED, kernel="tl1"), replace(TUNED, shape=Matmul(64, 64))]
    outcomes, expected = [], by_batch_size(isa, own)
    for batches, end in zip(RANGES, (2, 6, 16, 64, 210), strict=True):
        before = tile_for(tiles_in_force("i2_s", isa, SQUARE, own), batches)
        after = replace(before, job_rows=4096, tuned_on="Some CPU")
        outcomes.append(Outcome(batches, before, after, 1.1 if batches in won else 1, 2))
        if batches in won:
            beaten = expected[batches.timed_at]
            for way in (
                range(batches.timed_at, end),
                range(batches.timed_at - 1, batches.from_tokens - 1, -1),
            ):
                for tokens in list(takewhile(lambda tokens, it=beaten: expected[tokens] == it, way)):
                    expected[tokens] = replace(beaten, job_rows=4096)

    tiles = with_winners(isa, [*elsewhere, *own], outcomes)
    assert by_batch_size(isa, tiles) == expected
    assert tiles[:2] == elsewhere
    assert won or tiles[2:] == own
    assert len(set(tiles[2:]) - set(own)) <= len(won)
    assert len({(tile.from_tokens, tile.to_tokens) for tile in tiles[2:]}) == len(tiles[2:])


def test_a_winner_replaces_a_tile_that_is_left_with_nothing_to_run():
    isa = ISAS["avx2"]
    listed = [  # as version 0.1.0 saved them
        Tile("i2_s", "avx2", SQUARE, 1, 32, 1),
        Tile("i2_s", "avx2", SQUARE, 6, 16, 6),
        Tile("i2_s", "avx2", SQUARE, 16, 16, 16, "token_tables"),
    ]
    winner = replace(listed[1], job_rows=256)
    assert with_winners(isa, listed, [Outcome(RANGES[2], listed[1], winner, 1.1, 2)]) == [
        listed[0],
        winner,
        listed[2],
    ]


def test_a_default_that_beats_a_listed_tile_is_remembered(tmp_path):
    results = Results(Home(tmp_path, tmp_path), MACHINE)
    results.store([Outcome(RANGES[0], TUNED, replace(TUNED, job_rows=None), 1.1, 2)], [TUNED])
    assert results.best_tiles([SQUARE], [TUNED]) == []


@pytest.mark.parametrize("races", [0, 1])
def test_a_matrix_that_time_left_unraced_is_not_stored_as_tuned(tmp_path, monkeypatch, races):
    """The clock stands still for some races, and then the deadline passes in the middle of the next."""
    clock, begun = SimpleNamespace(monotonic=lambda: 0), []

    def race(library, shape, *rest):
        begun.append(shape)
        if len(begun) > races:
            clock.monotonic = lambda: math.inf
        return SimpleNamespace(round=lambda indices, backwards: [1] * len(indices))

    for module in ("search", "contest"):
        monkeypatch.setattr(f"tritforge.kernels.tuning.{module}.time", clock)
    monkeypatch.setattr("tritforge.kernels.tuning.search._compile", lambda *arguments: None)
    monkeypatch.setattr("tritforge.kernels.tuning.search.Race", race)
    home, matmuls = Home(tmp_path, tmp_path), LLAMA.matmuls(SMALL)
    assert len(Workshop(home, MACHINE, [], SILENT).tune_quickly("i2_s", matmuls, ())) == races
    assert Results(home, MACHINE).untuned("i2_s", matmuls, ()) == [
        m for m in matmuls if m not in begun[:races]
    ]


@pytest.mark.parametrize("isa", ISAS.values(), ids=ISAS)
def test_no_shipped_tile_repeats_the_defaults(isa):
    for model in SHIPPED:
        assert without_redundant(isa, model.tiles) == list(model.tiles), model.name
        for tile in (tile for tile in model.tiles if tile.isa == isa.name):
            assert tile.tuned_on.endswith(f", {tile.threads} threads"), tile
            defaults = tiles_in_force(tile.kernel, isa, tile.shape, ())
            default = [other for other in defaults if other.from_tokens <= tile.from_tokens][-1]
            assert choice_of(tile, isa) != choice_of(replace(default, from_tokens=tile.from_tokens), isa), (
                tile
            )


def test_a_default_is_redundant_unless_another_tile_displaces_it():
    isa = ISAS["neon"]
    one, few, many, tables = tiles_in_force("i2_s", isa, SQUARE, ())
    assert without_redundant(isa, [one, few, replace(few, from_tokens=3), many, tables]) == []
    taller = replace(many, job_rows=256)
    assert without_redundant(isa, [one, taller, tables]) == [taller, tables]
