"""Drafts change no token, are taken back without a trace, and are as deep as pays."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from draft_blocks import head_that_favours, random_block, with_block
from engine_tools import ask, call, serving
from gguf_samples import metadata, republish
from random_ggufs import random_gguf
from tritforge.formats.gguf_header import read_header
from tritforge.host.compilers import find_compilers
from tritforge.host.paths import ROOT
from tritforge.host.progress import SILENT
from tritforge.host.threads import Threads
from tritforge.runtime.encoder import Encoder
from tritforge.runtime.engine import Engine
from tritforge.runtime.run import Run
from vision_models import image_part, picture, seeing_model

LETTERS = "abcdefghijkl"
COMMON = 128  # of the 515 tokens, the block always scores these
OFF = ("--spec-type", "none")
ANSWER = {"n_predict": 40, "temperature": 0, "n_probs": 3, "return_tokens": True, "presence_penalty": 0.5}


def depth(tokens):
    """Whatever the times are."""
    return "--spec-draft-n-min", tokens, "--spec-draft-n-max", tokens


def ids(seed, count):
    return random.Random(seed).choices(range(3, 500), k=count)


def ids_of(model, texts):
    tokens = metadata(model)["tokenizer.ggml.tokens"]
    return [tokens.index(text) for text in texts]


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    source = random_gguf(tmp_path_factory.mktemp("models") / "source.gguf", "bonsai-2")
    return republish(source, source.with_stem("trunk"), changes={"qwen35.context_length": 8192})


@pytest.fixture(scope="module")
def model(trunk):
    """It writes letters, and its block guesses some of them."""
    head = head_that_favours(trunk, ids_of(trunk, LETTERS))
    return with_block(trunk, trunk.with_stem("model"), random_block(trunk, 0.1), changed=head)


@pytest.fixture
def log():
    lines = []
    return SimpleNamespace(add=lines.append, save=lambda lines: None, lines=lines)


@pytest.fixture
def start(engine_bin, log):
    def start(file, *extra, **fields):
        run = Run(model=read_header(file), name="m", threads=Threads(2, 2), context=4096)
        run = replace(run, extra=["--no-warmup", *map(str, extra)], **fields)
        return Engine(engine_bin, run, SILENT, log)

    return start


def complete(engine, prompt, **fields):
    return engine.ask("/completion", ANSWER | {"prompt": prompt} | fields)


def written(answers):
    """The tokens, and their log probabilities to the last bit."""
    assert all(len(answer["completion_probabilities"]) == len(answer["tokens"]) for answer in answers)
    return [(answer["tokens"], answer["completion_probabilities"]) for answer in answers]


def acceptance(answers):
    timings = [answer["timings"] for answer in answers]
    return sum(each.get("draft_n_accepted", 0) for each in timings) / sum(each["draft_n"] for each in timings)


def test_no_depth_changes_a_token_or_its_probability(start, model):
    sampled = {"temperature": 1.0, "top_k": 3, "n_predict": 12}
    requests = [{}, {"grammar": "root ::= ([a-f] [d-l])+"}, {"n_predict": 2}, {"stop": ["ab", "c", "l"]}]
    requests += [sampled | {"seed": seed} for seed in range(12)]
    requests += [sampled | {"seed": 1, "grammar": "root ::= [b-k]+"}]

    def answers(*extra):
        with start(model, *extra) as engine:
            return [complete(engine, ids(0, 20), **fields) for fields in requests]

    plain = answers(*OFF)
    assert len({tuple(answer["tokens"]) for answer in plain[4:]}) > 10
    for extra in (depth(1), depth(4), ()):
        drafted = answers(*extra)
        assert [answer["tokens"] for answer in drafted] == [answer["tokens"] for answer in plain]
        assert written(drafted[:3] + drafted[4:]) == written(plain[:3] + plain[4:])
        if extra:
            assert 0.05 < acceptance(drafted[:2]) < 0.9 and 0.05 < acceptance(drafted[4:]) < 0.9


def test_a_delta_net_takes_long_drafts_back_by_its_log(start, trunk, log):
    # A grammar makes the answer repeat the prompt, with every 13th letter changed.
    text = random.Random(0).choices(ids_of(trunk, LETTERS), k=100)
    edited = [token if at % 13 != 12 else ids_of(trunk, "z")[0] for at, token in enumerate(text)]
    fields = {"n_predict": 100, "grammar": "root ::=" + "".join(f" <[{token}]>" for token in edited)}
    with start(trunk, "--spec-draft-n-min", 15) as engine:
        drafted = complete(engine, text, **fields)
    assert "by its log" in "".join(log.lines)
    assert drafted["timings"]["draft_n_accepted"] > 50 and acceptance([drafted]) < 0.9
    with start(trunk, *OFF) as engine:
        assert written([complete(engine, text, **fields)]) == written([drafted])


def test_without_the_log_a_delta_net_goes_back_to_a_copy(start, model, log, monkeypatch):
    monkeypatch.setenv("GGML_CPU_DISABLE_FUSION", "1")
    answers = []
    for extra in (depth(3), OFF):
        with start(model, *extra) as engine:
            answers.append(written([complete(engine, ids(0, 20))]))
        assert "by its log" not in "".join(log.lines)
    assert answers[0] == answers[1]


def test_slots_with_drafts_of_any_length_share_a_batch(start, model):
    # Prompts come in while others answer, answers end at different times, and the sources differ in length.
    requests = [{"prompt": ids(n, 5 + 37 * n), "n_predict": 60 - 5 * n} for n in range(7)]
    requests[2] |= {"presence_penalty": 0}
    with start(model, *OFF) as engine:
        alone = [complete(engine, **fields) for fields in requests]
    with start(model, *depth(3), "-ub", 32, parallel=3) as engine, ThreadPoolExecutor(3) as clients:
        together = list(clients.map(lambda fields: complete(engine, **fields), requests))
        twins = engine.ask("/v1/completions", ANSWER | requests[0] | {"n": 2})["choices"]
    assert written(together) == written(alone)
    assert [twin["text"] for twin in twins] == [alone[0]["content"]] * 2
    assert 0.05 < acceptance(together) < 0.95


def test_the_store_keeps_an_answer_that_ended_in_the_log(start, model, tmp_path):
    prompts, store = [ids(n, 300) for n in range(4)], tmp_path / "prefixes" / "0a"
    with start(model, *depth(3), prefixes=store) as engine:
        first = [complete(engine, prompt, n_predict=70 + n) for n, prompt in enumerate(prompts)]
    turns = [[*prompt, *answer["tokens"], 7, 8] for prompt, answer in zip(prompts, first, strict=True)]
    with start(model, *depth(3), prefixes=store) as engine:
        restored = [complete(engine, turn, n_predict=12) for turn in turns]
        fresh = [complete(engine, turn, n_predict=12, cache_prompt=False) for turn in turns]
    assert [answer["timings"]["prompt_n"] for answer in restored] == [3] * 4
    assert written(restored) == written(fresh)
    assert acceptance(restored) > 0.05


@pytest.fixture
def guesses(engine_bin, monkeypatch):
    """Every draft is taken for right, so that two of three tokens are the block's own."""

    def guesses(file, prompts, theirs=False):
        monkeypatch.setenv("TRITFORGE_DRAFTS", "" if theirs else "block")
        kind = ("draft-mtp",) if theirs else ("ngram-simple", "--spec-ngram-simple-size-m", 2)
        with serving(
            engine_bin, file, "-c", 4096, "--spec-type", *kind, *depth(2), "--spec-synth-rates", "1,1"
        ) as port:
            body = {"n_predict": 31, "temperature": 0, "return_tokens": True, "cache_prompt": False}
            answers = [ask(port, "/completion", body | {"prompt": prompt})[1] for prompt in prompts]
        assert acceptance(answers) == 1
        return [answer["tokens"] for answer in answers]

    return guesses


@pytest.mark.parametrize(("kind", "tied"), [("Q4_0", False), ("Q8_0", True)])
def test_the_block_guesses_what_llama_cpp_makes_it_guess(guesses, tmp_path, kind, tied):
    trunk = random_gguf(tmp_path / "trunk.gguf", "bonsai-2", "pq2_0", tied=tied)
    head = head_that_favours(trunk, range(COMMON), 0.25)
    file = with_block(trunk, tmp_path / "model.gguf", random_block(trunk), kind, head)
    prompts = [ids(0, 3), ids(1, 300), ids(2, 20)]
    ours = guesses(file, prompts)
    assert ours == guesses(file, prompts, theirs=True)
    assert len({token for tokens in ours for token in tokens}) > 12


def test_rare_tokens_are_scored_once_seen_and_all_where_many_are_new(guesses, trunk, tmp_path):
    def with_favourites(tokens):
        head = head_that_favours(trunk, tokens)
        return with_block(trunk, tmp_path / "model.gguf", random_block(trunk), changed=head)

    few = list(range(300, 320))
    file = with_favourites(few)
    (ours,), (theirs,) = guesses(file, [few]), guesses(file, [few], theirs=True)
    assert ours[:10] == theirs[:10]  # their rows are rounded, so a close call may go the other way
    assert set(ours) <= set(few)

    # Each answer begins with the short vocabulary, and what it has not seen is what the model itself writes.
    (tokens,) = guesses(with_favourites(range(COMMON, 500)), [[3, 4, 5]])
    drafts_of_new = [
        at % 3 != 0 and token >= COMMON and token not in tokens[:at] for at, token in enumerate(tokens)
    ]
    assert not any(drafts_of_new[:9]) and any(drafts_of_new[9:])


def test_a_prompt_may_be_longer_than_the_blocks_window(start, model):
    prompt = ids(0, 2200)
    with start(model, *depth(1)) as engine:
        drafted = complete(engine, prompt)
    with start(model, *OFF) as engine:
        assert written([complete(engine, prompt)]) == written([drafted])
    assert acceptance([drafted]) > 0.2


def test_drafts_go_on_after_a_picture_and_through_a_call(start, tmp_path):
    seeing = seeing_model(tmp_path)
    head = head_that_favours(seeing.model, ids_of(seeing.model, LETTERS))
    file = with_block(seeing.model, tmp_path / "drafting.gguf", random_block(seeing.model, 0.1), changed=head)
    schema = {"type": "object", "properties": {"word": {"enum": ["abc", "fed"]}}, "required": ["word"]}
    tools = [{"type": "function", "function": {"name": "say", "parameters": schema}}]
    question = {"role": "user", "content": [image_part(picture(128, 96)), {"type": "text", "text": "What?"}]}
    body = {"messages": [question], "max_tokens": 40, "temperature": 0, "logprobs": True}
    forced = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    forced |= {"max_tokens": 120, "logprobs": False, "logit_bias": [["<tool_call>", 100]]}

    def answers(*extra):
        with start(file, *extra, encoder=Encoder(seeing.encoder), think=False) as engine:
            return [engine.ask("/v1/chat/completions", each) for each in (body, body | forced)]

    drafted, plain = answers(*depth(2)), answers(*OFF)
    assert drafted[0]["choices"] == plain[0]["choices"] and acceptance(drafted[:1]) > 0.05
    calls = [
        [each["function"] for each in own[1]["choices"][0]["message"]["tool_calls"]]
        for own in (drafted, plain)
    ]
    assert calls[0] == calls[1] and calls[0][0]["name"] == "say" and drafted[1]["timings"]["draft_n"] > 0


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    program, source = (
        tmp_path_factory.mktemp("depths") / "simulate",
        Path(__file__).with_name("draft_depths.cpp"),
    )
    subprocess.run(
        [*find_compilers().cxx, "-std=c++17", "-I", ROOT / "native", source, "-o", program], check=True
    )
    return lambda *numbers: list(map(float, call(program, *numbers).stdout.split()))


@pytest.mark.parametrize("sequences", [1, 4])
@pytest.mark.parametrize(("per_draft", "per_step"), [(0.05, 0.05), (0.25, 0.15), (0.9, 0.3)])
def test_the_depth_follows_acceptance_and_cost(simulate, sequences, per_draft, per_step):
    def speed(rate, depth):
        time = 1 + (sequences * (depth + 1) - 1) * per_draft + sequences * depth * per_step
        return sequences * sum(rate**at for at in range(depth + 1)) / time

    rates = (0, 0.75, 0.5, 0.95, 0, 0)
    found = simulate(sequences, per_draft, per_step, *rates)
    shares = [
        ours / max(speed(rate, depth) for depth in range(6)) for rate, ours in zip(rates, found, strict=True)
    ]
    assert min(shares) > 0.88  # this includes the time to notice each change
    assert min(shares[0], shares[-1]) > 0.97
