"""--lora in each way of running, and perplexity."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest

import tritforge
from adapters import build_adapter
from tritforge.verify.divergence import log_softmax
from tritforge.verify.engine import engine_logits
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.sample import SAMPLE

PROMPT = ("-p", "Once upon a time", "-n", 8, "-temp", 0, "-t", 1)


@pytest.fixture(scope="module")
def adapter(ready):
    weights = {f"model.layers.{n}.self_attn.o_proj.weight": np.eye(256) * 30 for n in range(8)}
    return build_adapter(
        ready.cwd / "my, adapter", SimpleNamespace(weights=weights), target_modules=["o_proj"]
    )


def test_run_serve_and_load_apply_it_alike(ready, adapter):
    tuned = ready.run(*PROMPT, "--lora", adapter).stdout
    assert tuned != ready.run(*PROMPT).stdout
    assert "Converting" not in ready.run(*PROMPT, "--lora", adapter / "adapter_config.json").stderr

    ready.tritforge("convert", adapter, "--base", "tiny-ternary-chat", "-o", "a, b.gguf")
    assert ready.run(*PROMPT, "--lora", "a, b.gguf").stdout == tuned
    with ready.serve("--lora", adapter) as server:
        reply = json.loads(server.ask("/completion", {"prompt": PROMPT[1], "n_predict": 8}).data)
        assert reply["content"] + "\n" == tuned
    with tritforge.load(lora=adapter, threads=1, home=ready.home.root) as model:
        assert model.generate(PROMPT[1], max_tokens=8, temperature=0) + "\n" == tuned

    settings = json.loads((adapter / "adapter_config.json").read_bytes())
    (adapter / "adapter_config.json").write_text(json.dumps(settings | {"lora_alpha": 1e-12}), "utf-8-sig")
    assert ready.run(*PROMPT, "--lora", adapter).stdout == ready.run(*PROMPT).stdout
    (adapter / "adapter_config.json").write_text(json.dumps(settings))


def test_a_wrong_adapter_or_output_is_named(ready, adapter):
    assert "is not an adapter" in ready.run(*PROMPT, "--lora", ready.gguf, status=1).stderr
    assert "has no adapter_config.json" in ready.run(*PROMPT, "--lora", ready.gguf.parent, status=1).stderr
    assert "--lora" in ready.run("-m", adapter, status=1).stderr
    words = ("convert", adapter, "--base", "tiny-ternary-chat", "-o", ready.gguf)
    assert "would be overwritten" in ready.tritforge(*words, status=1).stderr


def test_perplexity_is_that_of_the_logits_however_the_text_was_saved(ready, adapter):
    def measured(*words):
        command = ("perplexity", "tiny-ternary-chat", "text.txt", "-c", 128, "-t", 1, "--json", *words)
        return json.loads(ready.tritforge(*command).stdout)

    (ready.cwd / "text.txt").write_bytes(b"\xef\xbb\xbf" + SAMPLE.replace("\n", "\r\n").encode())
    found, (ids,) = measured(), engine_ids(ready.gguf, ready.home.bin, [SAMPLE.strip()])
    surprises = []
    for start in range(0, len(ids) - 127, 128):
        piece = [ids[0], *ids[start + 1 : start + 128]]
        logits = engine_logits(ready.gguf, piece, ready.home.bin, threads=1, log=ready.cwd / "log")
        surprises += list(-log_softmax(logits)[range(64, 127), piece[65:]])
    assert (found["tokens"], found["perplexity"]) == (
        len(surprises),
        pytest.approx(math.exp(np.mean(surprises)), 1e-3),
    )
    assert measured("--lora", adapter)["perplexity"] != pytest.approx(found["perplexity"], 0.01)


def test_a_short_text_is_measured_in_smaller_pieces_or_refused(ready):
    (ready.cwd / "short.txt").write_text(SAMPLE[:200])
    assert (
        "so it is read in pieces of" in ready.tritforge("perplexity", "tiny-ternary-chat", "short.txt").stderr
    )
    (ready.cwd / "short.txt").write_text("Hello")
    assert (
        "32 are the least" in ready.tritforge("perplexity", "tiny-ternary-chat", "short.txt", status=1).stderr
    )
