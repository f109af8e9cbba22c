"""Putting a search's winners among a model's tiles, so that other batch sizes and threads run as before."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tritforge.kernels.plan import Choice, choice_of, tiles_in_force
from tritforge.kernels.tuning.candidates import span_of
from tritforge.kernels.tuning.search import Outcome
from tritforge.shapes.tiles import Tile
from tritforge.targets import Isa


def with_winners(isa: Isa, tiles: Sequence[Tile], outcomes: Sequence[Outcome]) -> list[Tile]:
    """`tiles` are those that the search started from. Any that it did not beat stay as they are."""
    merged = list(tiles)
    for outcome in outcomes:
        if outcome.gain > 1:
            merged = _with_winner(isa, merged, outcome)
    return without_redundant(isa, merged, kept=tiles)


def _with_winner(isa: Isa, tiles: list[Tile], outcome: Outcome) -> list[Tile]:
    after = outcome.after
    in_force = tiles_in_force(after.kernel, isa, after.shape, tiles, after.threads or 0)
    first, last = span_of(in_force, outcome.batches)
    winner = replace(after, from_tokens=first, to_tokens=last)

    # It takes the place of a tile that would be left with nothing to run, and otherwise lies over it.
    on_top = [*tiles, winner]
    for beaten in tiles:
        if (beaten.subject, beaten.threads, beaten.from_tokens) == (winner.subject, winner.threads, first):
            instead = [
                replace(winner, to_tokens=tile.to_tokens) if tile == beaten else tile for tile in tiles
            ]
            if _schedule(isa, winner, instead) == _schedule(isa, winner, on_top):
                return instead
    return on_top


def without_redundant(isa: Isa, tiles: Sequence[Tile], kept: Collection[Tile] = ()) -> list[Tile]:
    """Leave out the tiles of this instruction set that change no batch size's kernel or jobs."""
    for tile in tiles:
        if tile.isa == isa.name and tile not in kept:
            fewer = [other for other in tiles if other != tile]
            if _schedule(isa, tile, fewer) == _schedule(isa, tile, tiles):
                return without_redundant(isa, fewer, kept)
    return list(tiles)


def _schedule(isa: Isa, like: Tile, tiles: Sequence[Tile]) -> list[Choice]:
    """For the kernel, matrix and threads of `like`: each choice that differs from the one below it."""
    choices: list[Choice] = []
    for tile in tiles_in_force(like.kernel, isa, like.shape, tiles, like.threads or 0):
        choice = choice_of(tile, isa)
        if not choices or replace(choices[-1], from_tokens=tile.from_tokens) != choice:
            choices.append(choice)
    return choices
