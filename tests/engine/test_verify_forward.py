"""The NumPy pass against transformers, and the arithmetic of the verdict. No engine is needed."""

import json
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reference.cases import CASES, COLUMNS, FLOAT_CASES, LOGITS, NEEDS_TERNARIZE, SEQUENCES
from tiny_models import TINY, build
from tritforge.architectures.operations import ACTIVATIONS
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.verify.comparison import judge
from tritforge.verify.divergence import kl_divergences
from tritforge.verify.forward import Rounding, forward, int8_per_token


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """On a busy machine, BLAS threads spend longer waiting for each other than on these small products."""
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize("case", CASES)
def test_logits_are_those_of_transformers(case, tmp_path):
    checkpoint = read_checkpoint(CASES[case](tmp_path).folder, ternarize=case in NEEDS_TERNARIZE)
    logits = np.stack([forward(checkpoint, ids, Rounding.as_trained(checkpoint)) for ids in SEQUENCES])
    with np.load(LOGITS) as recorded:
        errors = np.abs(logits[..., COLUMNS] - recorded[case]).max(axis=-1)
    # Now and then a last bit tips an int8 activation, which disturbs the rest of that one sequence.
    assert np.median(errors) < 1e-4
    assert errors.max() < (1e-4 if case in FLOAT_CASES else 0.25)


def test_the_bundled_model_gives_the_replies_of_transformers():
    checkpoint = read_checkpoint(BUNDLED_MODEL)
    records = json.loads((BUNDLED_MODEL / "expected.json").read_bytes())["conversations"]
    clear = [record for record in records if record["min_margin"] > 0.5][::8]
    assert len(clear) >= 5
    for record in clear:
        prompt, reply = record["prompt_ids"], record["reply_ids"]
        logits = forward(checkpoint, prompt + reply[:-1], Rounding.as_trained(checkpoint))
        assert logits[len(prompt) - 1 :].argmax(axis=1).tolist() == reply


def test_activations():
    gate = np.float32([-1, 2, -1000])
    assert ACTIVATIONS["relu2"](gate).tolist() == [0, 4, 0]
    assert ACTIVATIONS["silu"](gate) == pytest.approx([-0.269, 1.762, 0], abs=1e-3)


def test_activations_round_ties_to_even_and_zeros_stay():
    rows = np.float32([[127, 0.5, 1.5, -2.5], [0, 0, 0, 0]])
    assert int8_per_token(rows).tolist() == [[127, 0, 2, -2], [0, 0, 0, 0]]


@pytest.mark.parametrize("growth", [{"num_hidden_layers": 16}, {"vocab_size": 40_000}], ids=str)
def test_memory_holds_neither_all_layers_nor_the_head(growth, tmp_path):
    checkpoint = read_checkpoint(build(tmp_path, tied=True, dimensions=replace(TINY, **growth)).folder)
    tracemalloc.start()
    try:
        forward(checkpoint, [1, 2, 3], Rounding.as_trained(checkpoint))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6  # As float32, either the layers or the head take about 40 MB.


def test_kl_divergence_runs_from_expected_to_actual_and_ignores_a_shift():
    expected, actual = np.log(np.float32([[0.5, 0.5], [0.2, 0.8]])), np.log(np.float32([[0.9, 0.1], [2, 8]]))
    assert kl_divergences(expected, actual) == pytest.approx([math.log(5 / 3), 0], abs=1e-6)


def disturbed(size, seed):
    logits = np.random.default_rng(0).normal(0, 2, (256, 100))
    return np.float32(logits + np.random.default_rng(seed).normal(0, size, logits.shape))


def test_the_limit_follows_the_noise():
    expected, actual = disturbed(0, 1), disturbed(0.1, 2)
    assert judge(expected, disturbed(0.1, 3), actual).ok
    assert not judge(expected, disturbed(0.02, 3), actual).ok


def test_no_noise_excuses_unrelated_predictions():
    assert not judge(disturbed(0, 1), disturbed(3, 2), disturbed(3, 3)).ok


def test_one_wrong_position_fails_though_the_mean_is_within_its_limit():
    actual = disturbed(0.1, 2)
    actual[100] = actual[101]
    verdict = judge(disturbed(0, 1), disturbed(0.1, 3), actual)
    assert verdict.mean_kl < verdict.mean_kl_limit
    assert not verdict.ok


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_logit_that_is_no_number_fails(value):
    actual = disturbed(0, 1)
    actual[7, 7] = value
    assert not judge(disturbed(0, 1), disturbed(0.1, 3), actual).ok
