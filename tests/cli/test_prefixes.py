"""The prefix store as commands and programs meet it. Its scenarios in the engine are in tests/engine."""

import json
import random

import pytest

import tritforge
from gguf_samples import republish
from random_ggufs import random_gguf
from tritforge.host.outputs import Output
from tritforge.runtime.prefixes import LIMIT_VARIABLE, stored_bytes

QUICK = ("-n", 2, "-t", 1, "-temp", 0, "--json")
FRAME = 40  # the tokens around a turn, since these models have one for each letter


def text(seed, letters):
    return "".join(random.Random(seed).choices("ABCDEFGHIJ", k=letters))


@pytest.fixture
def model(user):
    source = random_gguf(user.cwd / "source.gguf", "bonsai-2")
    (user.cwd / "report.txt").write_text(text("report", 700) + "\n", "utf-8")
    return republish(source, user.cwd / "delta.gguf", changes={"qwen35.context_length": 2048})


def records(result):
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


def computed(record):
    return record["prompt_tokens"] - record["cached_tokens"]


def test_a_second_command_about_a_file_computes_only_its_question(user, model):
    def ask(question, **options):
        return records(user.run("-m", model, *QUICK, "-f", "report.txt", question, **options))[0]

    question = f"{text('one', 30)}\n\n{text('two', 30)}"
    assert computed(ask("What is it?")) > 700
    restored, fresh = ask(question), ask(question, env={LIMIT_VARIABLE: "0"})
    assert (computed(restored) < len(question) + FRAME, fresh["cached_tokens"]) == (True, 0)
    assert restored["text"] == fresh["text"]


def test_load_keeps_prompts_for_commands(user, model):
    with tritforge.load(model, home=user.home.root, threads=1) as loaded:
        loaded.chat(f"{text('long', 1100)}\n\n{text('one', 60)}", max_tokens=1)
    [record] = records(user.run("-m", model, *QUICK, f"{text('long', 1100)}\n\nWhy?"))
    assert record["cached_tokens"] >= 1100


def test_each_line_computes_its_question_and_files_once(user, model):
    def ask(count):
        lines = "".join(f"{number}{text(number, 59)}\n" for number in range(count))
        flags = (text("question", 200), "--each-line", "-f", "report.txt", "--", "--parallel", 3)
        return [computed(record) for record in records(user.run("-m", model, *QUICK, *flags, stdin=lines))]

    *others, first = sorted(ask(6))
    assert first > 960 and len(others) == 5 and max(others) < 60 + FRAME
    kept = stored_bytes(user.home.output(Output.PREFIXES))
    assert max(ask(9)) < 60 + FRAME
    assert stored_bytes(user.home.output(Output.PREFIXES)) == kept  # so it keeps nothing of its lines


@pytest.mark.parametrize("question", [[], ["Translate"]])
def test_each_line_keeps_no_line_on_the_disk(user, model, question):
    lines = "".join(f"{text(number, 400)} Translate\n" for number in range(2))
    assert len(records(user.run("-m", model, *QUICK, *question, "--each-line", stdin=lines))) == 2
    assert stored_bytes(user.home.output(Output.PREFIXES)) < 20_000


def test_a_chat_that_drops_turns_keeps_its_system_prompts_state(user, model):
    turns = "".join(text(turn, 150) + "\n" for turn in range(6))
    chat = user.run("-m", model, *QUICK, "-cnv", "-c", 1024, "-p", text("system", 300), stdin=turns)
    assert "oldest turns were dropped" in chat.stderr
    assert min(record["cached_tokens"] for record in records(chat)[1:]) > 300


def test_doctor_shows_the_store_and_rm_and_clean_remove_it(user, model):
    store = user.home.output(Output.PREFIXES)
    user.setup()
    assert not store.exists()  # set-up's checks do without it
    user.run("-m", model, *QUICK, "-f", "report.txt", "Why?")
    of_other_model = stored_bytes(store)
    user.run("-m", user.gguf, *QUICK, "-c", 1024, "-p", "Once upon a time " * 70)
    assert stored_bytes(store) > of_other_model > 0

    shown = user.tritforge("doctor", env={LIMIT_VARIABLE: "3", "COLUMNS": "300"}).stdout
    assert f"{stored_bytes(store) / 1e6:.1f} MB of saved prompts" in shown and "3.0 GB" in shown
    user.tritforge("rm", user.gguf.parent.name)
    assert stored_bytes(store) == of_other_model
    user.home.lock.touch()
    user.tritforge("clean")
    assert not store.exists()


@pytest.mark.parametrize("limit", ["lots", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(user, model, limit):
    said = user.run("-m", model, "Why?", status=1, env={LIMIT_VARIABLE: limit}).stderr
    assert LIMIT_VARIABLE in said and "gigabytes" in said
