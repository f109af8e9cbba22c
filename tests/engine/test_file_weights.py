"""The NumPy pass over a GGUF file alone. No engine is needed."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from family_models import HIDDEN, maple, write_gguf
from gguf_samples import republish
from reference.cases import CASES, SEQUENCES
from tiny_models import TINY, build
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.maple import MAPLE
from tritforge.architectures.rotation import Rotation
from tritforge.convert.conversion import convert_file
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.verify.comparison import judge_vectors, open_weights
from tritforge.verify.forward import Rounding, forward


def converted(folder):
    return convert_file(folder, folder / "model.gguf", quant="i2_s", embd_type="f16").path


@pytest.mark.parametrize("case", ["llama3-rope", "linear-rope", "odd-widths", "2b4t", "1bitllm"])
def test_a_file_computes_what_its_checkpoint_does(case, tmp_path):
    folder = CASES[case](tmp_path).folder
    file = open_weights(converted(folder))
    assert file.trained_on_int8
    expected, actual = (forward(each, SEQUENCES[0], Rounding()) for each in (open_weights(folder), file))
    assert np.abs(expected - actual).max() < 1e-4


@pytest.mark.parametrize(
    "growth", [{"intermediate_size": 40_000, "num_hidden_layers": 1}, {"vocab_size": 40_000}], ids=str
)
@pytest.mark.slow
def test_memory_holds_no_whole_matrix(growth, tmp_path):
    weights = open_weights(converted(build(tmp_path, tied=True, dimensions=replace(TINY, **growth)).folder))
    tracemalloc.start()
    try:
        forward(weights, [1, 2, 3], Rounding())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20e6  # As float32, one such matrix takes 41 MB.


def test_the_rotation_of_a_worked_example():
    rotation = Rotation(4, {4: [1, -1, 1, 1]}, ("w",), True, False, False)
    config = LLAMA.usual_config(TINY)
    assert rotation.input_of("w", config, np.float32([[1, 2, 3, 4]])).tolist() == [[3, 1, -4, 2]]
    assert rotation.embeddings(np.float32([[3, 1, -4, 2]])).tolist() == [[1, 2, 3, 4]]
    assert rotation.input_of("other", config, np.float32([[1, 2, 3, 4]])).tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"expert_count": 8}, "no blk.0.ffn_gate_inp of 8x256"),
        ({"expert_used_count": 7}, "num_experts_per_tok is not at most"),
        ({"swiglu_clamp_exp": [7.0]}, "swiglu_clamp_exp"),
        ({"attention.causal": False}, "attention.causal"),
        ({"rope.scaling.type": "ntk"}, "ntk"),
    ],
)
def test_what_the_pass_would_compute_wrongly_is_refused(keys, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        open_weights(maple(tmp_path, "tq2_0", **keys).source)


def test_an_unknown_architecture_or_tensor_is_refused(tmp_path):
    file = maple(tmp_path, "tq2_0").source
    known = open_weights(file)
    with pytest.raises(ModelError, match="architecture 'falcon'"):
        open_weights(republish(file, tmp_path / "falcon.gguf", architecture="falcon"))
    keys = {f"maple.{key}": value for key, value in MAPLE.gguf_keys(known.config).items()}
    floats = {tensor.name: np.ones(tensor.shape, np.float32) for tensor in read_header(file).tensors}
    floats["blk.1.attn_q.bias"] = np.ones(HIDDEN, np.float32)
    with pytest.raises(ModelError, match=r"attn_q\.bias"):
        open_weights(write_gguf(tmp_path, "maple", keys, {}, floats, None))


@pytest.mark.parametrize("factor", [np.nan, 0, 2, -1])
def test_a_vector_of_another_length_or_direction_fails(factor):
    expected = np.eye(4, dtype=np.float32)
    noisy = expected + 0.01
    assert judge_vectors(expected, noisy, expected - 0.01).ok
    assert not judge_vectors(expected, noisy, expected * factor).ok
