"""The delta net, which works on its state in the cache, against llama.cpp's, which copies it."""

import numpy as np
import pytest

from damage import damaged_copy
from engine_tools import PROMPT, ask, logits, refusal, serving
from random_ggufs import random_gguf
from tritforge.formats.gguf_header import read_header

UNFUSED = {"GGML_CPU_DISABLE_FUSION": "1"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("delta-net") / "a.gguf"
    random_gguf(path, "bonsai-2")
    return path


def test_the_logits_are_those_of_the_unfused_graph(engine_bin, file):
    fused, unfused = logits(engine_bin, file), logits(engine_bin, file, env=UNFUSED)
    assert 0 < np.linalg.norm(fused - unfused) < 0.025 * np.linalg.norm(unfused)


@pytest.mark.parametrize("part", ["conv1d", "alpha", "beta"])
def test_a_part_that_is_all_zeros_is_damage(engine_bin, file, tmp_path, part):
    name = f"blk.0.ssm_{part}.weight"
    size = next(tensor.nbytes for tensor in read_header(file).tensors if tensor.name == name)
    assert f"{name} is all zeros" in refusal(
        engine_bin, damaged_copy(file, tmp_path / "a.gguf", name, 0, bytes(size))
    )


def test_sequences_keep_their_own_states_together_and_in_turns(engine_bin, file):
    def prompts(length):
        return [PROMPT[start : start + length] for start in range(3)]

    def complete(port, prompt, **more):
        # The server reports nothing for a part of a character, so the grammar keeps those out.
        body = {"prompt": prompt, "n_predict": 1, "n_probs": 10**4, "grammar": "root ::= [a-z]+"}
        status, answer = ask(port, "/completion", body | more)
        assert status == 200, answer
        return answer

    def scores(answers):
        tokens = [answer["completion_probabilities"][0]["top_logprobs"] for answer in answers]
        rows = np.array([[t["logprob"] for t in sorted(row, key=lambda t: t["id"])] for row in tokens])
        return rows - rows.mean(axis=1, keepdims=True)

    with serving(engine_bin, file, "-np", 3, "-c", 768, "--cache-ram", 0) as port:
        alone = scores(complete(port, prompt, id_slot=0, cache_prompt=False) for prompt in prompts(12))
        together = scores(complete(port, prompts(12), cache_prompt=False))
        for length in (9, 10, 11, 12):
            turns = [complete(port, prompt, id_slot=slot) for slot, prompt in enumerate(prompts(length))]
    assert [answer["timings"]["prompt_n"] for answer in turns] == [1, 1, 1]
    for found in (together, scores(turns)):
        assert np.linalg.norm(found - alone) < 0.025 * np.linalg.norm(alone)
