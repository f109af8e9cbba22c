"""`run` in scripts: a question, attached files, each line on its own, JSON and constraints."""

import json
import os
import re
import signal
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from bundled import CHAT, CHATS, FRANCE, PARIS
from gguf_samples import republish
from listeners import has_ended
from side_builds import TEST_HOME
from tritforge.cli.engine_flags import ONLY_COMPLETION
from tritforge.cli.streams import MOST_INPUT_BYTES

GREEDY = ("-temp", 0, "-t", 1)
SINGLE = [case for case in CHATS if len(case["messages"]) == 1 and "\n" not in case["reply"]]
THINKING = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}"
    "{{ m.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}"
    "{{ '<think>' if enable_thinking else '<think></think>' }}{% endif %}"
)


def run(user, *words, **options):
    return user.tritforge("run", *words, **options)


def turn_of(user, *words, **options):
    """The user's turn as the model gets it."""
    said = run(user, *words, "-n", 0, "--verbose", **options).stderr
    (ids,) = re.findall(r"prompt ids: (.*)", said)
    return ids


def test_a_question_is_one_turn_with_or_without_a_model_and_around_flags(ready):
    for words in (
        ["tiny-ternary-chat", FRANCE.strip(), *GREEDY],
        ["TINY-ternary-chat", *GREEDY, FRANCE.strip()],
    ):
        assert run(ready, *words).stdout == PARIS
    assert run(ready, "tiny-ternary-chat", *GREEDY, stdin=FRANCE * 2).stdout == PARIS * 2


def test_piped_input_and_files_come_before_the_question_however_they_were_saved(ready):
    (ready.cwd / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    expected = turn_of(ready, "one\ntwo\n\nSummarise")
    assert turn_of(ready, "Summarise", stdin="one\ntwo\n") == expected
    assert turn_of(ready, "Summarise", "-f", "a.txt") == expected
    (ready.cwd / "a.txt").write_bytes("one\r\ntwo".encode("utf-16"))
    assert turn_of(ready, "Summarise", "-f", "a.txt") == expected
    assert turn_of(ready, "Summarise", stdin="one\rtwo\r") == expected
    assert turn_of(ready, "Summarise") != expected


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["Falcn-E-1B"], 1, "did you mean Falcon-E-1B"),
        (["What", "is", "it"], 2, "put a question in quotes"),
        ([" "], 2, "the question is empty"),
        (["Why?", "-f", "none.txt"], 1, "none.txt: No such file"),
        (["Why?", "--", "--rpc", "127.0.0.1:1"], 2, "give --rpc before the --"),
        (["Why?", "-f", "latin.txt"], 1, "latin.txt: a file is not UTF-8 text.*; save it as UTF-8"),
        (["Why?", "-f", "huge.txt"], 1, "is over 16 MB"),
        (["-p", "Sum up", "-f", "wide.txt"], 2, "-f goes with a question"),
        (["Why?", "--schema", "wide.txt"], 2, "wide.txt is not valid JSON"),
        (["Why?", "--choices", "a,,b"], 2, "such as yes,no"),
        (["--each-line", "--", "-c", "512"], 2, "give -c before the --"),
        (["Why?", "--top-p", "2"], 2, "from 0 to 1"),
        (
            ["-m", "a.gguf", "--", "--prompt_cache", "x"],
            2,
            "run `.*llama-completion.* -m a.gguf --prompt_cache x`",
        ),
        (["--", "--host", "localhost"], 2, "--host is for a server"),
        (["Why?", "--choices", "positive,negative", "-n", 1], 1, "cut short after 1 tokens.*; raise -n"),
        (
            ["Why?", "--choices", "not sure,no way", "--stop", " "],
            1,
            "none of the choices; leave out the stop",
        ),
        (["Why?", "-n", 2, "--", "-j", '{"const": [1, 2, 3, 4]}'], 1, "cut short after 2 tokens"),
        (["7 " * 300, "-c", "256"], 1, r"takes 6\d\d tokens and the context holds 256; raise -c"),
    ],
)
def test_mistakes_are_named(ready, words, status, message):
    (ready.cwd / "wide.txt").write_text("text", "utf-16")
    (ready.cwd / "latin.txt").write_text("café", "latin-1")
    with (ready.cwd / "huge.txt").open("wb") as huge:
        huge.truncate(MOST_INPUT_BYTES + 1)
    result = run(ready, *words, status=status)
    assert (result.stdout, bool(re.search(message, result.stderr))) == ("", True), result.stderr


@pytest.mark.posix
def test_p_leaves_the_input_unread_and_says_so(ready):
    (file := ready.cwd / "loop.txt").write_text("for the shell\n")
    with file.open("rb") as lines:
        said = run(ready, "-p", "Once", "-n", 1, preexec_fn=lambda: os.dup2(lines.fileno(), 0)).stderr
        assert lines.read() == b"for the shell\n"
    assert "-p leaves standard input unread" in said


def test_p_notices_a_pipe_with_text_in_it(ready):
    assert "unread" in run(ready, "-p", "Once", "-n", 1, stdin="piped").stderr
    assert "unread" not in run(ready, "-p", "Once", "-n", 1).stderr


def test_a_lone_cr_ends_a_line(ready):
    assert run(ready, "--each-line", *GREEDY, stdin=FRANCE.replace("\n", "\r") * 3).stdout == PARIS * 3


def test_each_line_gets_its_own_answer_in_order(ready):
    lines = [case["messages"][0]["content"] for case in SINGLE]
    lines[3:3] = ["", "7" * 1100]
    crlf = "\n" if os.name == "nt" else "\r\n"  # Windows' pipe of text adds the CR
    result = run(ready, "--each-line", *GREEDY, stdin=crlf.join(lines), status=1)
    answers = result.stdout.split("\n")[:-1]
    assert len(SINGLE) > 12 and answers[3:5] == ["", ""]
    for case, answer in zip(SINGLE, answers[:3] + answers[5:], strict=True):
        assert answer.startswith(case["reply"])
    assert re.search(r"line 5 has no answer: .* 11\d\d tokens .* 1024; raise -c", result.stderr)


@pytest.mark.posix
def test_each_line_answers_while_the_input_is_still_open(ready):
    command = ready.command("tritforge", "run", "--each-line", *GREEDY)
    with subprocess.Popen(command, env=ready.env, stdin=-1, stdout=-1, text=True) as launcher:
        print(FRANCE, end="", file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == PARIS
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(60) == 130


@pytest.mark.parametrize("form", [["--each-line"], ["-cnv"]])
def test_a_constraint_holds_for_every_line(ready, form):
    choices = ["yes", 'n"o\\', "peut-être"]
    answers = run(
        ready, *form, "--choices", ", ".join(choices), "-t", 1, stdin=FRANCE * 12
    ).stdout.splitlines()
    assert len(answers) == 12 and set(answers) <= set(choices)
    assert form == ["-cnv"] or len(set(answers)) == 1
    grammar = run(ready, *form, "-t", 1, "--", "--grammar", 'root ::= "a" | "b"', stdin=FRANCE * 3).stdout
    assert re.fullmatch(r"([ab]\n){3}", grammar)


def test_a_schema_holds_in_every_form(ready):
    schema = {
        "type": "object",
        "properties": {"n": {"enum": [1, 2]}},
        "required": ["n"],
        "additionalProperties": False,
    }
    (ready.cwd / "schema.json").write_text(json.dumps(schema), "utf-8-sig")
    for form in (["Why?"], ["-p", "Once"], ["--each-line"]):
        assert json.loads(run(ready, *form, "--schema", "schema.json", *GREEDY, stdin="a").stdout)["n"] in (
            1,
            2,
        )


@pytest.mark.parametrize("form", [["Why?"], ["-p", "Once"], ["--each-line"]])
def test_a_wrong_schema_is_named_as_the_cause(ready, form):
    (ready.cwd / "wrong.json").write_text('{"type": "Object"}')
    result = run(ready, *form, "--schema", "wrong.json", stdin="a", status=1)
    assert re.search("schema.*Object.*; correct", result.stderr)


def test_a_schema_after_the_dashes_holds_in_a_chat(ready):
    said = run(ready, *CHAT, "--", "-j", '{"type": "boolean"}', stdin=FRANCE * 2)
    assert [type(json.loads(line)) for line in said.stdout.split()] == [bool, bool]


def test_a_line_whose_answer_breaks_the_schema_gets_an_error_and_the_rest_stay_in_step(ready):
    (ready.cwd / "ab.json").write_text('{"const": "ab"}')
    words = ("--each-line", "--json", "--schema", "ab.json", "--stop", "b")
    records = map(json.loads, run(ready, *words, stdin="a\n\nb\n", status=1).stdout.splitlines())
    assert [(record["stop"], record["text"]) for record in records] == [
        ("error", ""),
        ("end", ""),
        ("error", ""),
    ]


def test_json_tells_the_counts_and_why_it_stopped(ready):
    def record(*words):
        return json.loads(run(ready, "--json", *GREEDY, *words).stdout)

    case = SINGLE[0]
    whole = record(case["messages"][0]["content"])
    assert (whole["text"], whole["stop"]) == (case["reply"], "end")
    assert (whole["prompt_tokens"], whole["answer_tokens"]) == (
        len(case["prompt_ids"]),
        len(case["reply_ids"]),
    )
    assert whole["prompt_seconds"] > 0 < whole["answer_seconds"]
    assert (record("-p", "Once upon a time", "-n", 2)["text"], record("Why?", "-n", 1)["stop"]) == (
        ", there",
        "length",
    )
    assert record("-p", "Once", "-n", -1, "-c", 256, "--", "--ignore-eos")["stop"] == "context"


def test_an_answer_that_is_cut_short_says_so(ready):
    assert "cut short after 3 tokens; raise -n" in run(ready, FRANCE, "-n", 3, *GREEDY).stderr
    assert "cut short" not in run(ready, FRANCE, *GREEDY).stderr


def test_the_sampling_flags_reach_the_engine(ready):
    flags = ["--top-k", 7, "--top-p", 0.5, "--min-p", 0.25, "--repeat-penalty", 1.5]
    log = run(ready, "Why?", "-n", 1, "--verbose", *flags).stderr
    for setting in ("top_k = 7", "top_p = 0.500", "min_p = 0.250", "repeat_penalty = 1.500"):
        assert setting in log
    stories = [
        run(ready, "-p", "Once", "-n", 30, "-temp", 3, "-t", 1, "--seed", seed).stdout for seed in (1, 1, 2)
    ]
    assert stories[0] == stories[1] != stories[2]
    assert run(ready, FRANCE.strip(), "--stop", " is", *GREEDY).stdout == "The capital of France\n"
    assert run(ready, FRANCE.strip(), "--stop", " is", *GREEDY, "--", "-r", " of").stdout == "The capital\n"


def test_a_checkpoints_own_settings_are_the_defaults(user):
    folder = user.copy_of_demo()
    settings = json.loads((folder / "generation_config.json").read_bytes())
    settings |= {"do_sample": True, "temperature": 0.3, "top_k": 11, "top_p": 0.6, "repetition_penalty": 1.25}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    log = run(user, folder, "Why?", "-n", 1, "--verbose", "--top-p", 0.7).stderr
    for setting in ("top_k = 11", "top_p = 0.700", "repeat_penalty = 1.250", "temp = 0.300"):
        assert setting in log
    assert "repeat_penalty = 1.000" in run(user, folder, "Why?", "-n", 1, "--verbose", "-temp", 0).stderr


def test_reasoning_stays_out_of_standard_output(ready):
    file = republish(ready.gguf, ready.cwd / "thinks.gguf", changes={"tokenizer.chat_template": THINKING})
    forced = ("--", "--grammar", 'root ::= "Hmm.</think>Yes."')
    result = run(ready, file, "Why?", *GREEDY, "--think", *forced)
    assert (result.stdout, result.stderr.splitlines()[-1]) == ("Yes.\n", "Hmm.")
    record = json.loads(run(ready, file, "Why?", *GREEDY, "--json", *forced).stdout)
    assert (record["text"], record["reasoning"]) == ("Yes.", "Hmm.")
    at_once = json.loads(run(ready, file, "Why?", *GREEDY, "-n", 9, "--no-think", "--json").stdout)
    assert (bool(at_once["text"]), at_once["reasoning"]) == (True, "")
    assert run(ready, file, "Why?", *GREEDY, "--no-think", "--choices", "up,down").stdout in (
        "up\n",
        "down\n",
    )


def test_the_system_prompt_is_the_same_in_each_form_and_escapes_are_read_on_request(ready):
    expected = turn_of(ready, "a", "-p", "Be\nkind")
    assert turn_of(ready, "-cnv", "-p", "Be\nkind", stdin="a") == expected
    said = run(ready, r"a \xe4\xb8\xad", "-p", r"Be\nkind", "-n", 0, "--verbose", "--", "--escape").stderr
    assert "prompt ids: " + turn_of(ready, "a 中", "-p", "Be\nkind") in said


def test_every_argument_that_only_llama_completion_has_is_known(engine_bin):
    def flags(tool):
        said = subprocess.run([TEST_HOME.bin / tool, "--help"], capture_output=True, text=True).stdout
        starts = re.findall(r"(?m)^(-[\w-]+(?:, +-[\w-]+)*)", said)
        return {flag for start in starts for flag in re.split(", +", start) if flag.strip("-")}

    assert flags("llama-completion") - flags("llama-server") == set(ONLY_COMPLETION)


def test_the_server_of_a_run_is_private_and_ends_even_after_a_kill(ready):
    env = ready.env | {"LLAMA_ARG_API_PREFIX": "/x", "LLAMA_ARG_PORT": "1", "LLAMA_API_KEY": "known"}
    command = ready.command("tritforge", "run", *CHAT)
    with subprocess.Popen(command, env=env, stdin=-1, stdout=-1, text=True) as launcher:
        print(FRANCE, file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == PARIS
        (server,) = psutil.Process(launcher.pid).children()
        (address,) = [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]
        key = server.environ()["LLAMA_API_KEY"]
        assert (address.ip, len(key) > 30, key in " ".join(server.cmdline())) == ("127.0.0.1", True, False)
        for path in ("/v1/models", "/props", "/slots"):
            assert status_of(address.port, path, {"Authorization": "Bearer known"}) == 401
        assert status_of(address.port, "/props", {"Authorization": f"Bearer {key}"}) == 200
        launcher.kill()
        assert has_ended(server)


def status_of(port, path, headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status
