from dataclasses import replace

import numpy as np
import pytest

from gguf_samples import metadata
from tiny_models import TINY, build
from tritforge.architectures.registry import BY_GGUF_NAME
from tritforge.bench import synth
from tritforge.bench.synth import synthesize
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.weights import Dialect
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("architecture", "tied"), [("llama", False), ("bitnet", True), ("bitnet-b1.58", True)]
)
def test_a_synthetic_checkpoint_converts(tmp_path, architecture, tied):
    dimensions = replace(TINY, vocab_size=3001, intermediate_size=172)
    synthesize(dimensions, tmp_path, architecture=BY_GGUF_NAME[architecture], tied=tied)
    checkpoint = read_checkpoint(tmp_path)
    assert (checkpoint.config.dimensions, checkpoint.config.architecture.name) == (dimensions, architecture)
    assert (checkpoint.dialect, checkpoint.tied) == (Dialect.PACKED, tied)
    values = metadata(convert_file(tmp_path, tmp_path / "out.gguf", quant="i2_s").path)
    tokens = values["tokenizer.ggml.tokens"]
    assert (len(set(tokens)), tokens[values["tokenizer.ggml.eos_token_id"]]) == (3001, "<|im_end|>")
    assert "<|im_start|>" in values["tokenizer.chat_template"]


def test_every_matrix_keeps_the_size_of_its_input(tmp_path):
    synthesize(TINY, tmp_path)
    checkpoint, rng = read_checkpoint(tmp_path), np.random.default_rng(0)
    for matrix in (checkpoint.head, *checkpoint.layers[1].projections.values()):
        weights = matrix.floats()
        assert (weights @ rng.normal(size=(weights.shape[1], 32))).std() == pytest.approx(1, abs=0.1)
        assert abs(weights.mean()) < 0.02 * weights.std()


def test_the_seed_decides_the_weights(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        synthesize(TINY, tmp_path / name, seed=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_a_large_model_is_sharded_and_replaces_an_earlier_synthetic_one(tmp_path, monkeypatch):
    synthesize(replace(TINY, num_hidden_layers=1), tmp_path)
    monkeypatch.setattr(synth, "SHARD_BYTES", 300_000)
    synthesize(TINY, tmp_path)
    sizes = [path.stat().st_size for path in tmp_path.glob("*.safetensors")]
    assert len(sizes) > 2
    assert max(sizes) < 310_000
    assert len(read_checkpoint(tmp_path).layers) == 2


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    build(tmp_path / "model")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "tokenizer.json").write_text("mine", encoding="utf-8")
    for folder in tmp_path.iterdir():
        before = contents(folder)
        with pytest.raises(ModelError, match="empty folder"):
            synthesize(TINY, folder)
        assert contents(folder) == before


def test_dimensions_that_cannot_be_packed_are_refused(tmp_path):
    for change in ({"vocab_size": 100}, {"intermediate_size": 170}):
        with pytest.raises(ModelError, match="change the dimensions"):
            synthesize(replace(TINY, **change), tmp_path)
