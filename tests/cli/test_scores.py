"""Echo and log probabilities in /v1/completions, as lm-eval and the openai client read them."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import openai
import psutil
import pytest

from adapters import build_adapter
from gguf_samples import republish
from random_ggufs import random_gguf
from tritforge.convert.conversion import convert_file
from tritforge.gateway.dialects.completions import Alternative, Score
from tritforge.gateway.known_scores import KnownScores
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.verify.comparison import open_weights
from tritforge.verify.forward import Rounding, forward

LM_EVAL = {"model": "any", "temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
STORY = "Once upon a time, there was a little girl."
VOCABULARY = json.loads((BUNDLED_MODEL / "tokenizer.json").read_bytes())["model"]["vocab"]


def ids(seed, count):
    return random.Random(seed).choices(range(3, 250), k=count)


def complete(server, prompt, **fields):
    response = server.ask("/v1/completions", LM_EVAL | {"prompt": prompt} | fields)
    assert response.status == 200, response.data
    return json.loads(response.data)


def scores_of(answer):
    return [choice["logprobs"] for choice in answer["choices"]]


def computed(answer):
    return answer["usage"]["prompt_tokens"] - answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def bundled(ready):
    with ready.serve("--parallel", 2) as server:
        yield server


@pytest.fixture(scope="module", params=["ternary-bonsai", "bonsai-2"])
def served(request, ready):
    """A plain model and a delta net, each with its file."""
    file = random_gguf(ready.cwd / f"{request.param}.gguf", request.param)
    with ready.serve("-m", file, "--parallel", 1) as server:
        yield server, file


def check_against_numpy(server, file, tolerance):
    prompt = ids("numpy", 90)
    complete(server, [*prompt[:50], 1, 2])  # so that some scores are remembered, and the rest are new
    (scores,) = scores_of(complete(server, prompt, logprobs=3))
    (again,) = scores_of(complete(server, prompt))
    assert again["token_logprobs"] == pytest.approx(scores["token_logprobs"], abs=tolerance)

    weights = open_weights(file)
    logits = forward(weights, prompt, Rounding.as_trained(weights)).astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    own = [*expected[np.arange(89), prompt[1:]], expected[-1].max()]
    assert np.std(own) > 5 * tolerance
    assert again["token_logprobs"] == pytest.approx([None, *own], abs=tolerance)
    best = [sorted(top.values(), reverse=True)[:3] for top in scores["top_logprobs"][1:]]
    assert np.array(best) == pytest.approx(-np.sort(-expected)[:, :3], abs=tolerance)


def test_scores_agree_with_numpy(served):
    check_against_numpy(*served, tolerance=0.1)


def test_a_float_models_scores_agree_with_numpy(ready):
    file = convert_file(BUNDLED_MODEL, ready.cwd / "float.gguf", quant="f16").path
    with ready.serve("-m", file, "--parallel", 1) as server:
        check_against_numpy(server, file, tolerance=0.5)


def test_a_delta_nets_scores_agree_without_the_prefix_store(ready):
    file = random_gguf(ready.cwd / "unstored.gguf", "bonsai-2")
    with ready.serve("-m", file, "--parallel", 2, "--", "--kv-unified") as server:
        check_against_numpy(server, file, tolerance=0.1)


def test_remembered_scores_follow_the_adapters_scales(ready):
    weights = {f"model.layers.{n}.self_attn.o_proj.weight": np.eye(256) * 30 for n in range(8)}
    adapter = build_adapter(ready.cwd / "lora", SimpleNamespace(weights=weights), target_modules=["o_proj"])
    off = [{"id": 0, "scale": 0}]
    with ready.serve("--lora", adapter) as server:
        tuned, plain = (scores_of(complete(server, STORY, **fields))[0] for fields in ({}, {"lora": off}))
        assert tuned["token_logprobs"][1] != plain["token_logprobs"][1]
        assert server.ask("/lora-adapters", json.dumps(off)).status == 200
        assert scores_of(complete(server, STORY)) == [plain]


def test_a_list_computes_each_context_once(served):
    server, _ = served
    prompts = [[*ids(context, 150), choice, *ids(choice, 9)] for choice in (5, 6, 7) for context in "ab"]
    answer = complete(server, prompts)
    # Each further choice also takes the context's last token, whose logits score its first.
    assert computed(answer) == 2 * (150 + 10 + 2 * 11)
    fresh = [complete(server, prompt, cache_prompt=False) for prompt in prompts]
    assert [computed(each) for each in fresh] == [160] * 6
    assert scores_of(answer) == [scores_of(each)[0] for each in fresh]
    assert [choice["index"] for choice in answer["choices"]] == list(range(6))


@pytest.mark.parametrize("length", [1, 12, 30])
def test_choices_that_come_one_by_one_share_their_context(served, length):
    """lm-eval sorts them by length, so other contexts come in between."""
    server, _ = served
    contexts = [ids(f"{name}{length}", 150) for name in "cd"]
    prompts = [[*context, choice, *ids(choice, length - 1)] for choice in (5, 6, 7) for context in contexts]
    answers = [complete(server, prompt) for prompt in prompts]
    assert max(map(computed, answers[2:])) <= length + 16
    assert scores_of(answers[-1]) == scores_of(complete(server, prompts[-1], cache_prompt=False))


def test_scoring_and_generating_at_once_change_nothing(bundled):
    work = [(ids("e", 200) + ids(choice, 5), {}) for choice in range(3)]
    work.insert(1, (STORY, {"echo": False, "max_tokens": 100, "ignore_eos": True}))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda job: complete(bundled, job[0], **job[1]), work))
    for (prompt, fields), answer in zip(work, answers, strict=True):
        assert scores_of(answer) == scores_of(complete(bundled, prompt, **fields, cache_prompt=False))
    assert sum(map(computed, answers)) < 260


def test_memory_does_not_grow_with_the_prompt_times_the_vocabulary(ready):
    vocabulary, count = 30_000, 1500
    file = random_gguf(ready.cwd / "wide.gguf", "ternary-bonsai", vocab_size=vocabulary, num_hidden_layers=1)
    file = republish(file, ready.cwd / "long.gguf", changes={"qwen3.context_length": 2048})
    with ready.serve("-m", file, "--parallel", 1) as server:
        complete(server, ids("short", 100))
        before = server.engine.memory_info().rss
        with ThreadPoolExecutor(1) as pool:
            answer, most = pool.submit(complete, server, ids("long", count)), before
            while not answer.done():
                most = max(most, server.engine.memory_info().rss)
                psutil.wait_procs([server.engine], 0.02)
        assert len(scores_of(answer.result())[0]["tokens"]) == count + 1
    assert most - before < 4 * vocabulary * count / 6


@pytest.mark.parametrize("echo", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_reads_them(bundled, echo, stream):
    http = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"{bundled.shown}/v1", api_key="none", http_client=http)
    prompts = ["Once upon a time", STORY]
    answer = client.completions.create(
        model="any", prompt=prompts, echo=echo, logprobs=2, max_tokens=3, n=2, stream=stream
    )
    parts = [choice for event in (answer if stream else [answer]) for choice in event.choices]
    for index in range(4):
        own = [part for part in parts if part.index == index]
        text = "".join(part.text for part in own)
        columns = {
            name: [value for part in own for value in getattr(part.logprobs, name)]
            for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")
        }
        (alone,) = complete(bundled, prompts[index // 2], echo=echo, logprobs=2, max_tokens=3)["choices"]
        generated = [entry["logprob"] for entry in alone["logprobs"].pop("content")]
        assert generated == columns["token_logprobs"][-len(generated) :]
        assert (text, columns) == (alone["text"], alone["logprobs"])
        assert text.startswith(prompts[index // 2]) == echo
        for token, score, top, offset in list(zip(*columns.values(), strict=True))[echo:]:
            assert (text[offset : offset + len(token)], top[token]) == (token, score)
            assert len(top) in (2, 3)


def test_no_answer_and_no_alternatives_and_no_scores(bundled):
    (choice,) = complete(bundled, STORY, max_tokens=0, logprobs=0)["choices"]
    tokens, scores, tops, *_ = choice["logprobs"].values()
    assert (choice["text"], "".join(tokens[1:]), scores[0]) == (STORY, STORY, None)
    assert tops[1:] == [{token: score} for token, score in zip(tokens[1:], scores[1:], strict=True)]
    (choice,) = complete(bundled, "Once upon a time", max_tokens=2, logprobs=None)["choices"]
    assert (choice["text"], choice["logprobs"]) == ("Once upon a time, there", None)
    assert scores_of(complete(bundled, [5], max_tokens=0))[0]["token_logprobs"] == [None]


@pytest.mark.parametrize("stream", [False, True])
def test_a_token_that_is_part_of_a_character_has_its_score(bundled, stream):
    """lm-eval drops the last score as the answer's, so without one it would drop the choice's last."""
    fields = LM_EVAL | {"prompt": "a\N{SNOWMAN}b", "logit_bias": [[VOCABULARY["\xe2"], 99]], "stream": stream}
    data = bundled.ask("/v1/completions", fields).data
    scores = scores_of(json.loads(data.removeprefix(b"data: ").split(b"\n")[0]))[0]
    assert scores["tokens"][1:-1] == ["a", r"bytes:\xe2", r"bytes:\x98", r"bytes:\x83", "b"]
    assert scores["text_offset"] == [0, 0, 1, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"prompt": [1, 10**6]}, "vocabulary lacks"),
        ({"prompt": [1, -1]}, "cannot be echoed"),
        ({"prompt": [[1], []]}, "empty"),
        ({"prompt": [1] * 100_000}, "100000"),
        ({"logprobs": 21}, "at most 20"),
        ({"logprobs": "1"}, "number of alternatives"),
        ({"echo": "yes"}, "true or false"),
        ({"echo": False, "score_from": 1, "n": 2}, "score_from"),
    ],
)
def test_faults_name_their_cause(bundled, fields, said):
    response = bundled.ask("/v1/completions", LM_EVAL | {"prompt": "a"} | fields)
    assert (response.status, said in response.data.decode()) == (400, True)


def test_known_scores_are_bounded_and_keep_a_shared_start():
    known, score = KnownScores(limit=4), Score(-1.0, (Alternative(1, b"a", -1.0),))
    known.keep("", [0, 1, 2, 3], [score] * 3)
    known.keep("", [0, 1, 7, 8], [score] * 3)
    assert [len(known.find("", prompt)) for prompt in ([0, 1, 2, 3], [0, 1, 7, 8], [9, 1])] == [2, 3, 0]
    assert known.find("another adapter", [0, 1]) == []
