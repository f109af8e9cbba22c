"""Bonsai and Maple as a user meets them: a repository of several files, long contexts, and thinking."""

import json
import re

import pytest

from gguf_samples import republish
from listeners import Listener
from random_ggufs import random_gguf
from shape_files import list_bonsai_2
from tritforge.formats.gguf_header import read_header
from tritforge.runtime.footprint import cache_of

ASK = ("-p", "one", "-n", 3, "-t", 1, "-temp", 0)

# Like Qwen's: it opens the thinking itself, and drops that of earlier answers.
THINKING = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.reasoning_content and loop.last %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}"
    "{{ m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"
)


def variant(user, family, changes):
    return republish(
        random_gguf(user.cwd / "plain.gguf", family), user.cwd / f"{family}.gguf", changes=changes
    )


def test_a_repository_gives_one_file_and_a_tag_another(user, hub):
    files = {
        f"Tiny-{quant.upper()}.gguf": random_gguf(user.cwd / "made.gguf", "bonsai-2", quant).read_bytes()
        for quant in ("q2_0", "pq2_0", "ptq1_0")
    }
    hub.publish("acme/Tiny-gguf", files | {"Tiny-mmproj-Q8_0.gguf": b"GGUF", "Tiny-F16.gguf": b"GGUF"})
    first = user.setup("-hr", "acme/Tiny-gguf", "-p")
    assert hub.fetched() == ["Tiny-PTQ1_0.gguf"]
    assert re.search(r"Taking Tiny-PTQ1_0.gguf .*smallest.* acme/Tiny-gguf:TAG with .*PQ2_0", first.stderr)

    hub.requests.clear()
    (line,) = user.run("-m", "acme/Tiny-gguf", *ASK).stderr.splitlines()
    assert "Tiny-PTQ1_0.gguf: tq1_0 kernels" in line
    assert "PQ2_0 (" in user.run("-m", "acme/Tiny-gguf:q5", *ASK, status=1).stderr
    assert not hub.requests

    assert "Tiny-PQ2_0.gguf" in user.setup("-hr", "acme/Tiny-gguf:pq2_0", "-p").stderr
    for tag, layout in (("PQ2_0", "q2_0"), ("PTQ1_0", "tq1_0")):
        (line,) = user.run("-m", f"acme/Tiny-gguf:{tag}", *ASK).stderr.splitlines()
        assert f"Tiny-{tag}.gguf: {layout} kernels" in line
    assert hub.fetched() == ["Tiny-PQ2_0.gguf"]


def test_a_tag_overrules_the_type(user):
    (user.cwd / "files").mkdir()
    for quant in ("pq2_0", "ptq1_0"):
        random_gguf(user.cwd / f"files/Tiny-{quant.upper()}.gguf", "bonsai-2", quant)
    (line,) = user.run("-m", "files:ptq1_0", "-q", "pq2_0", *ASK).stderr.splitlines()
    assert "Tiny-PTQ1_0.gguf: tq1_0 kernels" in line


def test_verify_takes_the_model_as_run_names_it(user):
    (user.cwd / "files").mkdir()
    for quant in ("pq2_0", "ptq1_0"):
        random_gguf(user.cwd / f"files/Tiny-{quant.upper()}.gguf", "bonsai-2", quant)
    for model, count in (("files:ptq1_0", 1), ("files", 2)):
        assert user.tritforge("verify", "-m", model, "-t", 1).stdout.count("matches its own weights") == count
    assert "has not been downloaded" in user.tritforge("verify", "-m", "Bonsai-8B", status=1).stderr


@pytest.mark.parametrize("family", ["ternary-bonsai", "bonsai-2", "maple"])
def test_the_cache_is_as_large_as_we_reckon(module_user, family):
    file = random_gguf(module_user.cwd / "m.gguf", family)
    log = module_user.run("-m", file, *ASK, "-c", 4096, "--verbose").stderr
    sizes = [float(size) for size in re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log)]
    rows = sum(float(size) for size in re.findall(r"[KV] \(f16\): +([\d.]+) MiB", log))
    scales = rows / 64  # are reserved for the smallest heads, and touched as far as they are used
    assert cache_of(read_header(file)).nbytes(4096) / 2**20 == pytest.approx(sum(sizes) - scales, abs=0.01)


def test_a_server_takes_the_flags_then_the_files_keys_then_the_makers_advice(module_user):
    keys = {"general.sampling.temp": 0.25, "general.sampling.top_k": 7, "qwen35.context_length": 262144}
    file = variant(module_user, "bonsai-2", keys)
    list_bonsai_2(module_user.home)
    command = ("run_inference_server.py", "--port", 0, "-t", 1, "-m", file, "--", "--top-p", 0.5)
    names = ("temperature", "top_k", "top_p", "min_p", "presence_penalty")
    with Listener(module_user, *command) as server:
        settings = json.loads(server.ask("/props").data)["default_generation_settings"]
        assert "--ctx-checkpoints" in server.engine.cmdline()

        def used(**fields):
            body = {"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, "verbose": True}
            reply = json.loads(server.ask("/v1/chat/completions", body | fields).data)
            return [round(reply["__verbose"]["generation_settings"][name], 4) for name in names]

        assert used(temperature=0) == [0, 7, 0.5, 0, 0]
        assert used(reasoning_effort="none") == [0.7, 7, 0.5, 0, 1.5]
    assert (settings["n_ctx"], [settings["params"][name] for name in names]) == (32768, [0.25, 7, 0.5, 0, 1])


@pytest.mark.parametrize(
    ("family", "keys"), [("bonsai-2", {}), ("maple", {"maple.attention.sliding_window": 200})]
)
def test_a_chat_that_drops_its_thinking_goes_on_as_a_fresh_one_would(module_user, family, keys):
    """Each answer outruns the window's cache, and the next prompt parts from it where it began."""
    file = variant(module_user, family, keys | {"tokenizer.chat_template": THINKING})
    flags = ("-cnv", "-n", 260, "-t", 1, "-temp", 0, "-c", 1024, "--verbose", "--json")
    passed = ("--ignore-eos", "-ub", 16)
    chat = module_user.run("-m", file, *flags, "--", *passed, stdin="one\ntwo\nthree\n")
    prompts = [json.loads(ids) for ids in re.findall(r"prompt ids: (.*)", chat.stderr)]
    answers = [json.loads(line) for line in chat.stdout.split("\n")[:-1]]
    kept = [answer["cached_tokens"] for answer in answers]
    assert len(prompts[2]) < 260  # so it holds no thinking
    assert 0 == kept[0] < kept[1] < kept[2]

    with module_user.serve("-m", file, "-c", 1024, "--parallel", 1) as server:
        request = {"n_predict": 24, "cache_prompt": False, "ignore_eos": True}
        fresh = [json.loads(server.ask("/completion", request | {"prompt": ids}).data) for ids in prompts]
    for answer, expected in zip(answers, fresh, strict=True):
        start = printable(expected["content"])
        assert start and printable(answer["reasoning"]).startswith(start)


def printable(text):
    """Random weights give bytes that are not UTF-8, which each program replaces in its own way."""
    return re.sub(r"[^!-~]", "", text)
