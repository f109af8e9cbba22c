"""The prefix store in whole scenarios. They count computed tokens, and compare scores bit for bit."""

import json
import os
import random
import shutil
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import tiny_models
from adapters import build_adapter
from gguf_samples import republish
from random_ggufs import random_gguf
from side_builds import pinned_archive
from tritforge.convert.adapter import convert_adapter
from tritforge.convert.conversion import convert_file
from tritforge.formats.ggml_types import ID_OF_NAME
from tritforge.formats.gguf_header import read_header
from tritforge.host.progress import SILENT
from tritforge.host.threads import Threads
from tritforge.requests.marks import prefix_marks
from tritforge.requests.request import Request
from tritforge.runtime import prefixes
from tritforge.runtime.engine import Engine, RefusedError
from tritforge.runtime.engine_log import EngineLog
from tritforge.runtime.prefixes import LIMIT_VARIABLE, stored_bytes
from tritforge.runtime.run import Run

KINDS = {
    "plain": ("ternary-bonsai", {"qwen3.context_length": 8192}),
    "delta net": ("bonsai-2", {"qwen35.context_length": 8192}),
    "window": ("maple", {"maple.context_length": 8192, "maple.attention.sliding_window": 200}),
}
LOOSE_END = 4  # a delta net's last state is this many tokens before the end of a prompt
# A random model would write bytes that are not UTF-8, and those come without scores.
LETTERS = {"temperature": 0, "logit_bias": [[letter, 1000] for letter in "ABCDEFGH"]}
SCORED = LETTERS | {"n_predict": 3, "n_probs": 5}


def ids(seed, count):
    return random.Random(seed).choices(range(3, 250), k=count)


def words(seed, count):
    return "".join(random.Random(seed).choices("ABCDEFGHIJ", k=count))


DOCUMENT = ids("document", 600)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        kind: republish(random_gguf(folder / "source.gguf", family), folder / f"{kind}.gguf", changes=keys)
        for kind, (family, keys) in KINDS.items()
    }


@pytest.fixture
def store(tmp_path):
    return tmp_path / "prefixes"


@pytest.fixture
def start(engine_bin, tmp_path, store, monkeypatch):
    """Closing an engine kills it."""
    monkeypatch.delenv(LIMIT_VARIABLE, raising=False)

    def start(file, *extra, **fields):
        run = Run(
            model=read_header(file), name="m", threads=Threads(1, 1), context=1024, prefixes=store / "0a"
        )
        run = replace(run, extra=["--no-warmup", *map(str, extra)], **fields)
        return Engine(engine_bin, run, SILENT, EngineLog(tmp_path / "log"))

    return start


def complete(engine, prompt, **fields):
    return count_and_scores(engine.ask("/completion", SCORED | {"prompt": prompt} | fields))


def count_and_scores(answer):
    """The number of the prompt's tokens that were computed, and the answer's log probabilities."""
    scores = [
        [(top["id"], top["logprob"]) for top in token["top_logprobs"]]
        for token in answer["completion_probabilities"]
    ]
    assert len({score for token in scores for _, score in token}) > 3
    return answer["timings"]["prompt_n"], scores


def computed(engine, prompt, **fields):
    """The same number, once the scores have proved to be those of a fresh computation."""
    count, scores = complete(engine, prompt, **fields)
    assert complete(engine, prompt, **fields, cache_prompt=False) == (len(prompt), scores)
    complete(engine, ids("other", 8), cache_prompt=False)  # so that the slot itself keeps nothing
    return count


def files_of(store):
    return sorted((file for file in store.rglob("*") if file.is_file()), key=lambda file: file.stat().st_size)


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_is_restored_with_its_very_bits_after_a_kill(start, models, kind, cache):
    flags, again = ("-ctk", cache, "-ctv", cache), LOOSE_END if kind == "delta net" else 0
    with start(models[kind], *flags) as engine:
        assert complete(engine, DOCUMENT, n_predict=1)[0] == len(DOCUMENT)
    with start(models[kind], *flags, context=2048, parallel=2, threads=Threads(2, 2)) as engine:
        assert computed(engine, DOCUMENT, id_slot=1) == max(1, again)
        assert computed(engine, DOCUMENT + ids("more", 50), id_slot=0) == 50 + again
        # A delta net has no state where this parts, until it has seen a prompt part there.
        assert computed(engine, DOCUMENT[:333] + [1] * 40, id_slot=0) == (373 if again else 40)
        assert computed(engine, DOCUMENT[:333] + [2] * 40, id_slot=0) == 40


@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_an_answer_is_kept_too(start, models, kind):
    with start(models[kind]) as engine:
        asked = SCORED | {"prompt": DOCUMENT, "n_predict": 80, "return_tokens": True}
        answer = engine.ask("/completion", asked)["tokens"]
    with start(models[kind]) as engine:
        assert computed(engine, DOCUMENT + answer + ids("next", 20)) == 21


def test_a_turn_writes_only_what_it_added(start, models, store):
    with start(models["plain"]) as engine:
        complete(engine, DOCUMENT)
        before = stored_bytes(store)
        complete(engine, DOCUMENT + ids("more", 30))
    assert 0 < stored_bytes(store) - before < before / 12


@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_slots_that_start_together_compute_their_common_start_once(start, models, kind):
    prompts = [DOCUMENT + [last] * 30 for last in range(3, 9)]
    with start(models[kind], parallel=3) as engine:
        with engine._response("/completion", SCORED | {"prompt": prompts}) as response:  # which is a list
            together = [count_and_scores(answer) for answer in json.loads(response.read())]
        fresh = [complete(engine, prompt, cache_prompt=False)[1] for prompt in prompts]
    assert [scores for _, scores in together] == fresh
    assert sum(count for count, _ in together) == 600 + 6 * 30


def in_common(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))


class Day:
    """An agent's requests on one slot. Its answers are made up, since the model's are noise."""

    def __init__(self, start):
        self.start, self.engine = start, start()
        self.prompts, self.computed, self.new, self.last = [], 0, 0, None

    def restart(self):
        self.engine.close()
        self.engine = self.start()

    def ask(self, messages, tools=None):
        body = LETTERS | {"messages": messages, "max_tokens": 2} | ({"tools": tools} if tools else {})
        body |= {
            "logprobs": True,
            "top_logprobs": 5,
            "prefix_marks": prefix_marks(Request(messages=messages)),
        }
        prompt = self.engine.ask("/apply-template", body)["tokens"]
        new = len(prompt) - max((in_common(prompt, other) for other in self.prompts), default=0)
        answer = self.engine.ask("/v1/chat/completions", body)
        self.prompts.append(prompt)
        self.computed += answer["timings"]["prompt_n"]
        self.new += new
        self.last = body, answer["choices"][0]["logprobs"]
        return answer["timings"]["prompt_n"] - new

    def task(self, messages, tools, name):
        messages.append({"role": "user", "content": words(name, 90)})
        for step in range(2):
            yield self.ask(messages, tools)
            function = {"name": "read", "arguments": f'{{"path": "{name}{step}"}}'}
            call = {"id": f"{name}{step}", "type": "function", "function": function}
            thought = {"reasoning_content": words(f"{name}{step}?", 40), "tool_calls": [call]}
            messages.append({"role": "assistant", "content": ""} | thought)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": words(call["id"], 100)})
        yield self.ask(messages, tools)
        messages.append({"role": "assistant", "content": words(f"{name}!", 40), "reasoning_content": "So."})


@pytest.fixture(scope="module")
def qwen_template():
    with tarfile.open(pinned_archive(), "r|gz") as files:
        member = next(each for each in files if each.name.endswith("models/templates/Qwen3.5-4B.jinja"))
        return files.extractfile(member).read().decode()


@pytest.mark.parametrize(
    ("kind", "keeps_reasoning"), [("delta net", False), ("delta net", True), ("plain", False)]
)
def test_an_agents_day_computes_little_but_what_is_new(
    start, models, tmp_path, qwen_template, kind, keeps_reasoning
):
    dropping = "loop.index0 > ns.last_query_index"
    assert dropping in qwen_template
    template = tmp_path / "template.jinja"
    template.write_text(qwen_template.replace(dropping, "true" if keeps_reasoning else dropping), "utf-8")
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "read", "parameters": parameters}}]
    system = {"role": "system", "content": words("system", 600)}
    first, second = [system], [system]

    day = Day(lambda: start(models[kind], "--chat-template-file", template, context=6144))
    try:
        again = [*day.task(first, tools, "a"), day.ask([{"role": "user", "content": words("title", 80)}])]
        again += day.task(first, tools, "b")
        day.restart()
        again += day.task(second, tools, "c")
        again += day.task(first, tools, "d")
        again.append(day.ask(first[:-1], tools))  # a retry
        again.append(day.ask([*first, {"role": "user", "content": words("asked", 90)}], tools))
        day.restart()
        again.append(day.ask([*first, {"role": "user", "content": words("edited", 90)}], tools))
        body, scores = day.last
        fresh = day.engine.ask("/v1/chat/completions", body | {"cache_prompt": False})
    finally:
        day.engine.close()
    assert (fresh["timings"]["cache_n"], fresh["choices"][0]["logprobs"]) == (0, scores)
    assert max(again) < 40  # the start of a turn, which has a token for each letter here
    assert day.new > 3000 and day.computed <= 1.15 * day.new


def test_a_question_may_follow_a_document_in_the_same_message(start, models):
    def ask(engine, question):
        messages = [{"role": "user", "content": f"{words('document', 1100)}\n\n{words(question, 100)}"}]
        marks = prefix_marks(Request(messages=messages))
        body = {"messages": messages, "max_tokens": 1, "prefix_marks": marks}
        return engine.ask("/v1/chat/completions", body)["timings"]["prompt_n"]

    with start(models["delta net"], context=2048) as engine:
        assert ask(engine, "first") > 1200 > 150 > ask(engine, "second")
        with pytest.raises(RefusedError, match="prefix_marks"):
            complete(engine, DOCUMENT, prefix_marks="all")


def test_a_state_serves_no_other_model_cache_type_or_arithmetic(start, models, tmp_path, monkeypatch):
    file = tmp_path / "model.gguf"
    shutil.copy(models["delta net"], file)

    def count(*flags):
        with start(file, *flags) as engine:
            return complete(engine, DOCUMENT)[0]

    assert [count(), count()] == [600, LOOSE_END]
    assert [count("-ctk", "q8_0"), count("--rope-freq-base", 777)] == [600, 600]
    with monkeypatch.context() as patched:
        patched.setenv("GGML_CPU_DISABLE_FUSION", "1")
        assert count() == 600
    assert count() == LOOSE_END

    before, data = file.stat(), bytearray(file.read_bytes())
    data[-40] ^= 1
    with file.open("r+b") as same_file:
        same_file.write(data)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert count() == 600


def test_a_state_serves_no_other_adapter_or_scale(start, tmp_path, store):
    base = tiny_models.build(tmp_path / "base")
    converted = convert_file(base.folder, tmp_path / "source.gguf", quant="i2_s").path
    file = republish(converted, tmp_path / "a.gguf", changes={"llama.context_length": 1024})
    adapter = tmp_path / "lora.gguf"
    convert_adapter(build_adapter(tmp_path / "lora", base), read_header(file), adapter, SILENT)
    half = [{"id": 0, "scale": 0.5}]

    with start(file, "--lora", adapter) as engine:  # of which only the engine knows, so it stays in memory
        assert [computed(engine, DOCUMENT), computed(engine, DOCUMENT), files_of(store)] == [600, 1, []]
    with start(file) as engine:
        assert computed(engine, DOCUMENT) == 600
    with start(file, adapters=[adapter]) as engine:
        assert [computed(engine, DOCUMENT), computed(engine, DOCUMENT, lora=half)] == [600, 600]
    with start(file, adapters=[adapter]) as engine:
        assert [computed(engine, DOCUMENT, lora=half), computed(engine, DOCUMENT)] == [1, 1]
    convert_adapter(build_adapter(tmp_path / "lora", base, lora_alpha=3), read_header(file), adapter, SILENT)
    with start(file, adapters=[adapter]) as engine:
        assert computed(engine, DOCUMENT) == 600


@pytest.mark.parametrize(
    "flags", [("-fa", "off"), ("-ctk", "q4_0"), ("--kv-unified",), ("--context-shift",), ("--cache-reuse", 8)]
)
def test_nothing_is_kept_where_it_would_not_be_exact(start, models, store, flags):
    with start(models["plain"], *flags, parallel=2) as engine:
        assert complete(engine, DOCUMENT, id_slot=0)[0] == complete(engine, DOCUMENT, id_slot=1)[0] == 600
        assert complete(engine, DOCUMENT, id_slot=0)[0] == 1  # llama.cpp's own reuse
    assert files_of(store) == []


def test_short_prompts_and_those_that_forbid_it_are_not_written(start, models, store):
    with start(models["delta net"]) as engine:
        assert [computed(engine, DOCUMENT[:255]), computed(engine, DOCUMENT[:255])] == [255, LOOSE_END]
        complete(engine, DOCUMENT, cache_prompt=False)
        assert files_of(store) == []
        complete(engine, ids("longer", 256))
    assert files_of(store)
    if os.name == "posix":
        assert {stat.S_IMODE(file.stat().st_mode) for file in files_of(store)} == {0o600}
        assert {stat.S_IMODE(folder.stat().st_mode) for folder in (store, *store.iterdir())} == {0o700}


@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_without_the_disk_memory_still_serves_within_its_limit(start, models, store, monkeypatch, kind):
    monkeypatch.setenv(LIMIT_VARIABLE, "0")
    monkeypatch.setattr(prefixes, "_memory_limit", lambda run: 2_000_000)
    with start(models[kind]) as engine:
        assert complete(engine, DOCUMENT)[0] == 600
        complete(engine, ids("between", 300))
        assert computed(engine, DOCUMENT) <= LOOSE_END
        others = [[seed, *ids(seed, 599)] for seed in range(3, 9)]
        assert [complete(engine, prompt)[0] for prompt in others] == [600] * 6
        assert computed(engine, others[0]) > 300
    assert not store.exists()


@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_the_disk_stays_within_its_limit_and_keeps_what_is_used(start, models, store, monkeypatch, kind):
    with start(models[kind]) as engine:
        for _ in range(6):
            complete(engine, DOCUMENT)
            complete(engine, ids("between", 8))
    limit = stored_bytes(store) * 4
    monkeypatch.setenv(LIMIT_VARIABLE, str(limit / 1e9))
    with start(models[kind], prefixes=store / "0b") as engine:  # the limit is for all models together
        for seed in range(8):
            complete(engine, ids(seed, 600))
            assert stored_bytes(store) <= limit
    with start(models[kind], prefixes=store / "0b") as engine:
        assert computed(engine, ids(7, 600)) <= LOOSE_END
        assert computed(engine, ids(0, 600)) > 300
    with start(models[kind]) as engine:  # the oldest, and the most used
        assert computed(engine, DOCUMENT) <= LOOSE_END


def _flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "cut off": lambda data, other: data[:-1],
    "empty": lambda data, other: b"",
    "a bit of the header": lambda data, other: _flipped(data, 53),
    "a bit of the rest": lambda data, other: _flipped(data, len(data) // 2),
    "another file's bytes": lambda data, other: other,
}


@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_damage_costs_only_time_and_is_mended(start, models, store, kind):
    with start(models[kind]) as engine:
        _, expected = complete(engine, DOCUMENT, n_predict=1)
        files = files_of(store)
        assert len(files) >= 3
        for damage in DAMAGE.values():
            for file, other in zip(files, files[1:] + files[:1], strict=True):
                file.write_bytes(damage(file.read_bytes(), other.read_bytes()))
                for least, most in ((LOOSE_END + 1, 600), (1, LOOSE_END)):
                    complete(engine, ids("other", 8), cache_prompt=False)
                    count, scores = complete(engine, DOCUMENT, n_predict=1)
                    assert (least <= count <= most, scores) == (True, expected)

        shutil.rmtree(store)  # as `clean` does
        complete(engine, ids("other", 8))
        assert [computed(engine, DOCUMENT), computed(engine, DOCUMENT) <= LOOSE_END] == [600, True]


def test_an_unusable_disk_leaves_long_prompts_as_much_memory_as_no_disk(start, models, store):
    store.touch()
    with start(models["plain"]) as engine:
        others = [[seed, *ids(seed, 599)] for seed in range(3, 7)]
        assert [complete(engine, prompt)[0] for prompt in (DOCUMENT, *others)] == [600] * 5
        assert computed(engine, DOCUMENT) <= LOOSE_END


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_writes_that_fail_leave_nothing_and_memory_takes_over(start, models, store):
    with start(models["delta net"]) as engine:
        subprocess.run(["prlimit", "--fsize=5000", f"--pid={engine._process.pid}"], check=True)
        assert [computed(engine, DOCUMENT), computed(engine, DOCUMENT)] == [600, LOOSE_END]
    assert (store / "0a").is_dir() and files_of(store) == []


def test_what_a_killed_writer_left_is_removed(start, models, store):
    (store / "0b").mkdir(parents=True)
    old, recent = store / "0b/1-2.partial", store / "0b/3-4.partial"
    old.write_bytes(b"half")
    recent.write_bytes(b"half")
    os.utime(old, (1e9, 1e9))
    with start(models["plain"]) as engine:
        complete(engine, DOCUMENT)
    assert (old.exists(), recent.exists()) == (False, True)


def test_two_processes_share_a_store_that_is_too_small_for_them(start, models, store, monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "0.004")
    prompts = [DOCUMENT[: 260 + 50 * (seed % 5)] + ids(seed % 7, 60) for seed in range(14)]
    with (
        start(models["delta net"]) as one,
        start(models["delta net"]) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        found = list(pool.map(lambda engine: [complete(engine, prompt) for prompt in prompts], (one, other)))
        expected = [complete(one, prompt, cache_prompt=False)[1] for prompt in prompts]
        assert [[scores for _, scores in answers] for answers in found] == [expected, expected]
        complete(one, ids("last", 300))
        assert computed(other, ids("last", 300)) == LOOSE_END
    assert stored_bytes(store) <= 4_000_000


def test_a_slot_that_was_copied_for_several_answers_does_not_spoil_the_next(start, models):
    with start(models["plain"], parallel=2) as engine:
        _, expected = complete(engine, DOCUMENT, id_slot=0)
        list(
            engine.stream(
                "/completion", {"prompt": ids("other", 700), "n_predict": 1, "n_cmpl": 2, "id_slot": 0}
            )
        )
        assert complete(engine, DOCUMENT, id_slot=1) == (1, expected)


def test_only_runs_on_our_kernels_get_the_store(models, tmp_path, monkeypatch):
    exact = Run(model=read_header(models["plain"]), name="m", threads=Threads(1, 1), context=256)

    def retyped(type_name, chosen):
        tensors = [
            replace(t, type_id=ID_OF_NAME[type_name]) if chosen in t.name else t for t in exact.model.tensors
        ]
        return replace(exact, model=replace(exact.model, tensors=tensors))

    others = [
        retyped("f16", ""),
        retyped("q5_k", "blk.1."),
        replace(exact, gpu=object()),
        replace(exact, workers=["w"]),
    ]
    assert [prefixes.is_exact(run) for run in [exact, retyped("q5_k", "token_embd"), *others]] == [
        True
    ] * 2 + [False] * 4
    monkeypatch.setenv("TRITFORGE_STOCK_KERNELS", "1")
    assert not prefixes.is_exact(exact)
