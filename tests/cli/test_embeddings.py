"""Embedding models under `run` and `serve`."""

import json

import numpy as np
import pytest

from listeners import Listener
from random_ggufs import random_gguf

TEXTS = ["A short text.", "naïve \\n café", " ".join(map(str, range(300)))]  # the last is over one batch


@pytest.fixture(scope="module", params=["qwen3-embedding", "gemma3-embedding"])
def model(request, module_user):
    return random_gguf(module_user.cwd / f"{request.param}.gguf", request.param)


def test_a_text_a_pipe_and_the_server_give_the_same_unit_vectors(module_user, model):
    one = module_user.run("-m", model, "-t", 1, "-p", TEXTS[1])
    piped = module_user.run("-m", model, "-t", 1, stdin="\ufeff" + "\r\n\n".join(TEXTS))
    lines = piped.stdout.splitlines()
    vectors = np.array([json.loads(line) for line in lines[::2]])
    assert lines[1::2] == ["", ""]
    assert (vectors.shape, json.loads(one.stdout)) == ((3, 256), vectors[1].tolist())
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert (vectors @ vectors.T)[np.triu_indices(3, 1)].max() < 0.99

    with Listener(module_user, "run_inference_server.py", "--port", 0, "-t", 1, "-m", model) as server:
        reply = json.loads(server.ask("/v1/embeddings", {"input": TEXTS}).data)
        assert "/v1/embeddings" in server.said() and "warning" not in server.said()
    assert reply["usage"]["prompt_tokens"] > 600
    served = np.array([entry["embedding"] for entry in reply["data"]])
    assert (served * vectors).sum(axis=1) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (
            ["run", "-cnv", "-temp", 0],
            2,
            "writes no text; leave out -cnv and -temp, and give the text with -p",
        ),
        (["run", "-p", ""], 2, "has no text"),
        (["run", "-p", TEXTS[2], "-c", 64], 1, "and the context holds 64; raise -c"),
        (
            ["serve", "--port", 0, "-p", "a", "-n", 5],
            2,
            "leave out -p and -n, and post texts to /v1/embeddings",
        ),
    ],
    ids=["chat", "no text", "too long", "serve"],
)
def test_what_an_embedding_model_cannot_do_is_said(module_user, arguments, status, message):
    file = random_gguf(module_user.cwd / "m.gguf", "qwen3-embedding")
    result = module_user.tritforge(*arguments, "-m", file, status=status)
    assert (result.stdout, message in result.stderr) == ("", True)
