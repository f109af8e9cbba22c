"""The packed cache against the rows that a worker keeps: in answers, saved states, copies and shifts."""

import re

import numpy as np
import pytest

import tiny_models
from engine_tools import ask, call, listening, serving
from random_ggufs import random_gguf
from tritforge.convert.conversion import convert_file

IDS = np.random.default_rng(0).integers(3, 500, 250).tolist()


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return random_gguf(tmp_path_factory.mktemp("packed") / "a.gguf", "ternary-bonsai")


@pytest.fixture(scope="module", params=["f16", "q8_0"])
def cache(request):
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("slots")


@pytest.fixture(scope="module")
def servers(engine_bin, file, cache, folder):
    flags = ["-np", 2, "-c", 512, "--no-kv-unified", "--cache-ram", 0, "-ctk", cache, "-ctv", cache]
    flags += ["--context-shift", "--slot-save-path", folder]
    with (
        listening(engine_bin / "ggml-rpc-server", "-t", 1) as worker,
        serving(engine_bin, file, *flags) as packed,
        serving(engine_bin, file, *flags, "--rpc", f"127.0.0.1:{worker}", "-ngl", "all") as rows,
    ):
        yield packed, rows


def post(port, path, **body):
    status, answer = ask(port, path, body)
    assert status == 200, answer
    return answer


def complete(port, prompt, tokens=1, **more):
    """Every token is the same letter, so that all servers see one text."""
    body = {"n_predict": tokens, "n_probs": 10**4, "grammar": 'root ::= "a"{20}', "temperature": 0}
    return post(port, "/completion", prompt=prompt, **body | {"cache_prompt": False} | more)


def last_scores(answer):
    tokens = answer["completion_probabilities"][-1]["top_logprobs"]
    scores = np.array([token["logprob"] for token in sorted(tokens, key=lambda token: token["id"])])
    return scores - scores.mean()


@pytest.mark.parametrize("slot", [0, 1])
def test_both_layouts_give_the_same_bits(servers, slot):
    packed, rows = (last_scores(complete(port, IDS[:200], 3, id_slot=slot)) for port in servers)
    assert packed.std() > 0
    np.testing.assert_array_equal(packed, rows)


@pytest.mark.parametrize(("writer", "reader"), [(0, 0), (0, 1), (1, 0)])
def test_a_saved_state_serves_either_layout_and_any_slot(servers, writer, reader):
    expected = last_scores(complete(servers[0], IDS[:180], id_slot=0))
    complete(servers[writer], IDS[:141], id_slot=0)
    post(servers[writer], "/slots/0?action=save", filename="state")
    complete(servers[reader], IDS[::-1], id_slot=1)
    post(servers[reader], "/slots/1?action=restore", filename="state")
    answer = complete(servers[reader], IDS[:180], id_slot=1, cache_prompt=True)
    assert answer["timings"]["prompt_n"] == 39
    np.testing.assert_array_equal(last_scores(answer), expected)


def test_a_copied_sequence_goes_on_as_its_original(servers):
    complete(servers[0], IDS[::-1], id_slot=1)
    first, second = complete(servers[0], IDS[:150], 3, n_cmpl=2, id_slot=0)
    np.testing.assert_array_equal(last_scores(first), last_scores(second))


def test_a_shift_turns_the_packed_keys(servers, cache):
    packed, rows = (complete(port, IDS, 8, id_slot=1) for port in servers)
    assert packed["truncated"] and packed["tokens_predicted"] == 8
    # F16 keys are turned after they have been rounded for the layout, and on a worker before.
    error = np.linalg.norm(last_scores(packed) - last_scores(rows)) / np.linalg.norm(last_scores(rows))
    assert error <= (0.025 if cache == "f16" else 0)


def test_a_low_bit_model_alone_gets_the_buffer(engine_bin, file, tmp_path):
    def log(model):
        (tmp_path / "ids").write_text("1 2 3", "utf-8")
        return call(engine_bin / "tritforge-logits", model, tmp_path / "ids", tmp_path / "out", 1, 0).stderr

    floats = convert_file(tiny_models.build(tmp_path / "model").folder, tmp_path / "a.gguf", quant="f16").path
    assert "CPU_PACKED_CACHE KV buffer" in log(file)
    assert " CPU KV buffer" in log(floats)


def test_a_program_that_fits_its_context_to_the_memory_counts_the_packed_cache(engine_bin, file):
    def mebibytes(cache):
        flags = "-p", "a", "-n", 1, "-t", 1, "-no-cnv", "-c", 32768, "-ctk", cache, "-ctv", cache, "-lv", 4
        log = call(engine_bin / "llama-completion", "-m", file, *flags).stderr
        return int(re.search(r"projected to use (\d+) MiB of host memory", log)[1])

    assert mebibytes("f16") - mebibytes("q8_0") == pytest.approx(32 - 17, abs=2)
