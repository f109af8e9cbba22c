"""The BitNet embedding models' norm before each projection, and their pooling."""

from functools import partial

import numpy as np
import pytest

import engine_tools
from engine_tools import PROMPT, ask, serving
from group_files import random_model, vocabulary_keys
from tritforge.formats import i2s
from tritforge.formats.ggml_types import I2_S

PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


@pytest.fixture(scope="module", params=["qwen3", "gemma3"])
def model(request, tmp_path_factory):
    plain = random_model(vocabulary_keys(tmp_path_factory.mktemp("vocabulary")), architecture=request.param)
    rng = np.random.default_rng(0)
    widths = {name: plain.tensors[f"blk.0.{name}.weight"].codes.shape[1] for name in PROJECTIONS}
    norms = {name: rng.choice(np.float32([-1, 0.5, 2]), width) for name, width in widths.items()}
    return plain.changed(tensors={f"blk.0.{name}_norm_in.weight": norms[name] for name in norms})


@pytest.fixture
def logits(engine_bin, tmp_path):
    return lambda model: engine_tools.logits(engine_bin, model.write(tmp_path / "a.gguf"))


def test_each_norm_weighs_the_input_of_its_own_projection(model, logits):
    folded = {}
    for name in PROJECTIONS:
        norm, matrix = f"blk.0.{name}_norm_in.weight", f"blk.0.{name}.weight"
        folded |= {
            norm: np.ones_like(model.tensors[norm]),
            matrix: model.tensors[matrix].floats() * model.tensors[norm],
        }
    np.testing.assert_allclose(logits(model.changed(tensors=folded)), logits(model), atol=1e-4)


def test_the_size_of_a_projections_input_is_forgotten(model, logits):
    larger = {name: 4 * model.tensors[name] for name in ("blk.0.attn_norm.weight", "blk.0.ffn_norm.weight")}
    larger |= {
        name: 4 * model.tensors[name].floats() for name in ("blk.0.attn_v.weight", "blk.0.ffn_up.weight")
    }
    np.testing.assert_allclose(logits(model.changed(tensors=larger)), logits(model), atol=2e-3)


def test_norm_weights_may_be_f16(model, logits):
    halves = {name: tensor.astype(np.float16) for name, tensor in model.tensors.items() if "_norm" in name}
    np.testing.assert_array_equal(logits(model.changed(tensors=halves)), logits(model))


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("ffn_down", None, "blk.0.ffn_down_norm_in.weight' not found"),
        ("attn_q", None, "wrong number of tensors"),
        (
            "attn_k",
            np.full(256, np.inf, np.float16),
            "attn_k_norm_in.weight holds a value that is not a finite",
        ),
    ],
    ids=["missing", "first missing", "infinite"],
)
def test_a_faulty_norm_is_refused(model, engine_bin, tmp_path, name, values, words):
    file = model.changed(tensors={f"blk.0.{name}_norm_in.weight": values}).write(tmp_path / "a.gguf")
    assert words in engine_tools.refusal(engine_bin, file)


def test_the_last_token_is_pooled_though_the_file_asks_for_the_mean(model, engine_bin, tmp_path):
    tensors, tail = model.stored(), np.full(8, 0.05, np.float32).tobytes()
    for name in (f"blk.0.{name}.weight" for name in PROJECTIONS):
        tensors[name] = tensors[name][0], I2_S, i2s.pack(model.tensors[name].codes).tobytes() + tail
    file = model.changed({f"{model.architecture}.pooling_type": 1}).write(
        tmp_path / "a.gguf", tensors=tensors
    )
    embedding = partial(serving, engine_bin, file, "--embeddings")
    with embedding() as port:
        pooled = ask(port, "/v1/embeddings", {"input": PROMPT})[1]["data"][0]["embedding"]
    with embedding("--pooling", "none") as port:
        last = np.array(ask(port, "/embeddings", {"input": PROMPT})[1][0]["embedding"][-1])
    np.testing.assert_allclose(pooled, last / np.linalg.norm(last), atol=1e-5)
