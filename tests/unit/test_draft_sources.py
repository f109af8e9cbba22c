"""Which drafts a run asks the engine for, and the memory that they are given."""

from dataclasses import replace
from pathlib import Path

import pytest

from draft_blocks import random_block, with_block
from random_ggufs import random_gguf
from tritforge.formats.gguf_header import read_header
from tritforge.host.network import Address
from tritforge.host.threads import Threads
from tritforge.runtime.command_line import server_command, server_environment
from tritforge.runtime.footprint import cache_of, weight_bytes
from tritforge.runtime.run import Run


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    trunk = random_gguf(tmp_path_factory.mktemp("models") / "trunk.gguf", "bonsai-2")
    block = random_block(trunk)
    files = {"trunk": trunk, "whole": with_block(trunk, trunk.with_stem("whole"), block)}
    files["other type"] = with_block(trunk, trunk.with_stem("other"), block, "Q5_0")
    del block["ffn_up.weight"]
    files["part"] = with_block(trunk, trunk.with_stem("part"), block)
    return {name: read_header(file) for name, file in files.items()}


@pytest.mark.parametrize(
    ("model", "fields", "variables", "sources"),
    [
        ("whole", {}, {}, "ngrams,block"),
        ("whole", {"extra": ["--spec-draft-n-max", "2"]}, {}, "ngrams,block"),
        ("trunk", {}, {"TRITFORGE_DRAFTS": "block"}, "ngrams"),
        ("part", {}, {}, "ngrams"),  # the engine would refuse the file, which runs well without it
        ("other type", {}, {}, "ngrams,block"),
        ("whole", {"extra": ["--spec-type", "none"]}, {}, ""),
        ("whole", {"extra": ["--spec_type", "ngram-simple"]}, {}, ""),
        ("whole", {}, {"LLAMA_ARG_SPEC_TYPE": "none"}, ""),
        ("whole", {"workers": [Address("127.0.0.1", 1)]}, {}, ""),
    ],
)
def test_the_block_is_used_by_default(models, monkeypatch, model, fields, variables, sources):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    run = replace(Run(model=models[model], name="m", threads=Threads(1, 1), context=256), **fields)
    assert server_environment(run, "key")["TRITFORGE_DRAFTS"] == sources
    command = server_command(Path(), run)
    assert ("--spec-ngram-simple-size-m" in command) == bool(sources or run.workers)


def test_memory_counts_the_block_and_its_window(models):
    assert weight_bytes(models["whole"]) - weight_bytes(models["trunk"]) > 500_000
    token = 2 * 64 * 2 + 256 * 4  # keys and values in F16, and a hidden state
    for tokens, held in [(256, 256), (50_000, 2048)]:
        assert (
            cache_of(models["whole"]).nbytes(tokens) - cache_of(models["trunk"]).nbytes(tokens)
            == held * token
        )
