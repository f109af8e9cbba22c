"""Whole searches, through the commands. The races are real, but who wins them is fixed."""

import json
import math
import re

import numpy as np
import pytest

import tiny_models
from tritforge.architectures.dimensions import Dimensions
from tritforge.cli.main import main
from tritforge.host.outputs import Log
from tritforge.host.paths import KERNEL_LIBRARY
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.plan import choice_of, tiles_in_force
from tritforge.kernels.tuning.candidates import RANGES, tile_for
from tritforge.shapes.catalog import load_catalog
from tritforge.shapes.shape_file import tile_fields
from tritforge.targets import ISAS
from tritforge.verify.engine import engine_logits

SMALL = Dimensions(1024, 2048, 1, 8, 8, 128, 512)  # just large enough to be tuned
SHAPE_FILE = """\
family: small
models:
  - name: Square
    hidden_size: 512
    intermediate_size: 512
    num_hidden_layers: 1
    num_attention_heads: 1
    vocab_size: 300
"""


@pytest.fixture
def command(user, monkeypatch, capfd):
    """The last candidate wins every race, so a search changes the kernels however busy the machine is."""

    def hold_contest(run_round, count, deadline):
        assert min(run_round(range(count), False)) > 0
        return count - 1, 1.1

    monkeypatch.setattr("tritforge.kernels.tuning.search.hold_contest", hold_contest)
    monkeypatch.setattr("tritforge.kernels.tuning.search.is_no_slower", lambda run_round: True)
    monkeypatch.setattr("tritforge.bench.tuning_gain.ROUNDS", 1)
    monkeypatch.setattr("tritforge.kernels.tuning.search.QUICK_SECONDS", math.inf)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)

    def command(*words):
        assert main([str(word) for word in words]) == 0
        return capfd.readouterr()

    return command


def test_set_up_searches_once_unless_told_not_to_and_no_logit_changes(user, command):
    folder = tiny_models.build(user.cwd / "small", dimensions=SMALL).folder
    gguf, log = folder / "ggml-model-i2_s.gguf", user.cwd / "log"

    def set_up(*flags):
        said = command("setup", "-md", folder, *flags).err
        # Half of the ids go in as a batch and half singly, so these reach every range of batch sizes.
        logits = [
            engine_logits(gguf, [*range(n)], user.home.bin, threads=2, log=log) for n in (6, 16, 48, 99)
        ]
        return "Tuning" in said, (user.home.bin / KERNEL_LIBRARY).read_bytes(), np.concatenate(logits)

    searched, libraries, logits = zip(set_up("-p"), set_up(), set_up(), strict=True)
    assert searched == (False, True, False)
    assert libraries[0] != libraries[1] == libraries[2]
    assert len(np.unique(logits[0])) > 10_000
    np.testing.assert_array_equal(logits[0], logits[1])
    assert "Tuning" not in command("setup").err  # the bundled model


def test_tune_installs_and_saves_what_it_reports(user, command):
    shapes = user.cwd / "shapes"
    shapes.mkdir()
    (shapes / "small.yaml").write_text(SHAPE_FILE)
    said = command("tune", "Square", "--shapes", shapes, "-t", "1", "--save", "--json")
    records, (*_, prompt, generation) = json.loads(said.out), said.err.splitlines()
    assert [line.split()[:2] for line in (prompt, generation)] == [["i2_s", "pp128"], ["i2_s", "tg32"]]
    folders = set(re.findall(r"output\.json\S* (.+)llama-bench", user.home.log(Log.BENCH).read_text()))
    assert len(folders) == 2
    assert [record["tile"]["from_tokens"] for record in records] == [
        batches.from_tokens for batches in RANGES
    ]

    saved = load_catalog([shapes])[-1].tiles
    isa, shape = ISAS[saved[0].isa], saved[0].shape
    library = KernelLibrary(user.home.bin / KERNEL_LIBRARY)
    for record, batches in zip(records, RANGES, strict=True):
        tile = tile_for(tiles_in_force("i2_s", isa, shape, saved, 1), batches)
        assert tile.tuned_on.endswith(", 1 thread")
        assert record["default"] == record["before"] != record["tile"]
        assert tile_fields(tile) == record["tile"]
        installed, choice = library.choose("i2_s", shape, batches.timed_at, 1), choice_of(tile, isa)
        assert (installed.name, installed.choice.job_rows) == (choice.kernel.name, choice.job_rows)
        on_others = library.choose("i2_s", shape, batches.timed_at, 2).choice
        assert (installed.choice.threads, on_others.threads) == (1, 0)
