"""run_inference.py as people use it."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from bundled import CHAT, CHATS, FRANCE, PARIS, prompt_of
from damage import damaged_copy
from documents import flag, pdf, saved
from gguf_samples import metadata, republish
from listeners import has_ended
from tritforge.host.cpu import usable_cores
from tritforge.host.paths import KERNEL_LIBRARY


def test_piped_input_is_one_turn_a_line(ready):
    lines = f"{FRANCE}\n  \r\nWhat is 12 + 30?\r\n{FRANCE.strip()}"
    assert ready.run(*CHAT, stdin=lines).stdout == f"{PARIS}12 + 30 = 42.\n{PARIS}"


def test_without_a_prompt_it_chats(ready):
    assert ready.run("--", "--temp", "0", stdin=FRANCE).stdout == PARIS


def test_a_last_slash_or_backslash_is_text(ready):
    log = ready.run(*CHAT, "-n", "1", "--verbose", stdin="a\\\nb/\nc\\n\n").stderr
    prompts = [line for line in log.splitlines() if "prompt ids" in line]
    assert len(prompts) == 3
    for prompt, ids in zip(prompts, ["64, 59", "65, 14", "66, 59, 77"], strict=True):
        assert prompt.endswith(f"{ids}, 2007, 198, 2006, 359, 198 ]")


def test_a_chat_answer_is_not_cut_at_128_tokens(ready):
    whole, cut = (
        ready.run(*CHAT, *limit, stdin="Tell me a story.\n").stdout for limit in ([], ["-n", "128"])
    )
    assert whole.startswith(cut.rstrip("\n"))
    assert len(whole) > len(cut)


def test_n_limits_each_answer_and_not_the_input(ready):
    assert ready.run(*CHAT, "--n-predict", "3", stdin=FRANCE * 2).stdout == "The capital of\n" * 2


def test_closed_input_ends_the_run(ready):
    assert ready.run("-p", "hi", "-n", "8", "-cnv").stdout == ""
    assert ready.run("-p", "hi", "-n", "8", "-cnv", preexec_fn=lambda: os.close(0)).stdout == ""
    assert 0 < len(ready.run("-p", "Once upon a time", "-n", "8").stdout) < 100


def test_the_long_flags_and_arguments_for_llama_cpp(ready):
    model = ready.gguf
    flags = ["--model", model, "--prompt", "Once upon a time", "--n-predict", "4", "--threads", "1"]
    result = ready.run(*flags, "--ctx-size", "256", "--temperature", "0", "--verbose", "--", "--top-k", "7")
    assert result.stdout == ", there was a\n"
    for setting in ("n_threads = 1", "n_ctx = 256", "temp = 0.000", "top_k = 7"):
        assert setting in result.stderr


def test_threads_default_to_the_cores_that_may_be_used(ready):
    assert f"n_threads = {usable_cores()} " in ready.run("-p", "hi", "-n", "1", "--verbose").stderr
    if hasattr(os, "sched_setaffinity"):
        one = {min(os.sched_getaffinity(0))}
        result = ready.run(
            "-p", "hi", "-n", "1", "--verbose", preexec_fn=lambda: os.sched_setaffinity(0, one)
        )
        assert "n_threads = 1 " in result.stderr


def test_a_long_chat_drops_its_oldest_turns_and_says_so(ready):
    result = ready.run(*CHAT, "-c", "256", stdin=FRANCE * 14)
    assert result.stdout == PARIS * 14
    assert "oldest turns were dropped" in result.stderr


@pytest.mark.parametrize(
    ("start", "ids"),
    [("{{ bos_token }}", "2003, 64"), ("{{ '\\n' + bos_token }}", "198, 2003, 64"), ("", "2003, 64")],
)
def test_a_chat_has_one_bos_where_the_template_puts_it(ready, start, ids):
    template = ["--chat-template", start + "{{ messages[-1].content }}"]
    assert (
        f"prompt ids: [ {ids} ]"
        in ready.run(*CHAT, "-n", "0", "--verbose", "--", *template, stdin="a").stderr
    )


def republished(user, folder, **changes):
    ours = user.gguf
    return republish(
        ours,
        folder / "published.gguf",
        changes={f"tokenizer.{k.replace('__', '.')}": v for k, v in changes.items()},
    )


def test_a_template_that_llama_cpp_cannot_parse_stops_only_chats(ready, tmp_path):
    file = republished(ready, tmp_path, chat_template="{% raw %}x{% endraw %}")
    assert ready.run("-m", file, "-p", "Once upon a time", "-n", "2", "-temp", "0").stdout == ", there\n"
    assert "cannot read this model's chat template" in ready.run("-m", file, *CHAT, status=1).stderr


def test_special_tokens_with_bos_glued_on_are_mended(ready, tmp_path):
    tokens = metadata(ready.gguf)["tokenizer.ggml.tokens"]
    glued = ["<|begin_of_text|>" * token.startswith("<|") + token for token in tokens]
    file = republished(ready, tmp_path, ggml__tokens=glued)
    log = ready.run("-m", file, *CHAT, "--verbose", stdin="a").stderr
    assert "prompt ids: [ 2003, 2006, 352, 198, 64, 2007, 198, 2006, 359, 198 ]" in log
    assert "corrected in memory" in log


def error_of(result):
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return line


def test_a_full_context_is_reported(ready):
    endless = ("-p", "Once upon a time", "-n", "-1", "-c", "256", "-t", "1", "--", "--ignore-eos")
    assert "filled the context" in ready.run(*endless).stderr


def test_text_that_is_longer_than_the_context_gets_the_advice_to_raise_it(ready):
    for result in (
        ready.run(*CHAT, "-c", "256", stdin="7" * 400, status=1),
        ready.run("-c", "256", "-p", "7" * 400, status=1),
    ):
        assert re.match(r"error: .*\b4\d\d tokens .*context.*; raise -c or shorten it", error_of(result))


def test_a_context_that_is_no_multiple_of_256_takes_all_that_fits(ready):
    assert ready.run(*CHAT, "-c", "64", stdin=FRANCE * 10).stdout == PARIS * 10
    for words in (
        [*CHAT, "-c", "300", "-n", "4"],
        ["-c", "300", "-n", "4", "-t", "1", "-p", "the " * 320, "--", "--ignore-eos"],
    ):
        result = ready.run(*words, stdin="the " * 320)
        assert result.stdout.strip()


def test_a_stop_token_in_the_prompt_does_not_end_the_text_whatever_the_batch(ready):
    case = CHATS[2]
    words = ["-p", prompt_of(case), "-n", len(case["reply_ids"]), "-temp", "0", "-t", "1"]
    assert ready.run(*words, "--", "-b", case["prompt_ids"].index(2007) + 1).stdout == case["reply"] + "\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("words", [CHAT, ("-p", "Once", "-n", -1, "--", "--ignore-eos", "--context-shift")])
def test_output_that_cannot_be_written_ends_the_run(ready, words):
    result = ready.run(
        *words, stdin=FRANCE, status=1, preexec_fn=lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
    )
    assert error_of(result).startswith("error: standard output: the disk is full; ")


def test_a_reader_that_leaves_ends_the_run_quietly(ready):
    endless = ready.command(
        "run_inference.py", "-p", "Once", "-n", -1, "--", "--ignore-eos", "--context-shift"
    )
    with subprocess.Popen(endless, env=ready.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as launcher:
        assert launcher.stdout.read(1)
        launcher.stdout.close()
        assert launcher.wait(60) == 141
        assert len(launcher.stderr.readlines()) == 1


def test_a_byte_order_mark_does_not_reach_the_model(ready):
    words = [*CHAT, "-p", "\ufeffa", "-n", "0", "--verbose"]
    log = ready.run(*words, stdin="\ufeffb").stderr
    assert "prompt ids: [ 2003, 2006, 360, 198, 64, 2007, 198, 2006, 352, 198, 65, 2007," in log


@pytest.mark.parametrize(
    ("data", "answers"),
    [(FRANCE.encode("utf-16"), 0), (FRANCE.encode("utf-16-le"), 0), (FRANCE.encode() + b"caf\xe9\n", 1)],
    ids=["utf-16", "utf-16 without a mark", "latin-1"],
)
def test_input_that_is_not_utf_8_is_named(ready, tmp_path, data, answers):
    (file := tmp_path / "input").write_bytes(data)
    result = ready.run(*CHAT, status=1, preexec_fn=lambda: os.dup2(os.open(file, os.O_RDONLY), 0))
    assert result.stdout == PARIS * answers
    assert error_of(result).startswith(f"error: line {answers + 1} of the input is not UTF-8 text; ")


@pytest.mark.parametrize(
    ("data", "mode"), [(saved(flag()), "-cnv"), (pdf("a"), "--each-line")], ids=["png", "pdf"]
)
def test_a_piped_picture_or_pdf_is_not_taken_for_lines(ready, tmp_path, data, mode):
    (file := tmp_path / "input").write_bytes(data)
    result = ready.run(mode, status=1, preexec_fn=lambda: os.dup2(os.open(file, os.O_RDONLY), 0))
    assert not result.stdout and re.search("is a picture or a PDF.* -f FILE QUESTION", error_of(result))


def test_warnings_that_bear_on_the_answer_are_shown(ready, tmp_path):
    file = republished(ready, tmp_path, ggml__pre=None, ggml__padding_token_id=9999)
    overrides = ("--samplers", "top_k;nucleous", "--override-kv", "llama.block_count=str:x")
    said = ready.run("-m", file, "-p", "hi", "-n", "1", "-c", "2048", "--", *overrides).stderr
    warnings = [line for line in said.splitlines() if line.startswith("warning: ")]
    expected = ["trained on 1024", "no sampler 'nucleous'", "llama.block_count", "ggml.pre", "is 9999"]
    assert [[words in line for line in warnings].count(True) for words in expected] == [1] * 5
    assert len(warnings) == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--no-such"], "failed: invalid argument: --no-such; check the arguments after --"),
        (["--mirostat-lr", "1e39"], "the value of --mirostat-lr is not a number that llama.cpp can hold"),
    ],
)
def test_llama_cpps_own_complaint_is_shown(ready, words, message):
    assert message in error_of(ready.run("-cnv", "--", *words, status=1))


def test_damaged_weights_are_refused_with_a_remedy_that_fits_the_file(ready, tmp_path):
    ours = damaged_copy(ready.gguf, ready.copy_of_demo("damaged") / ready.gguf.name)
    error = error_of(ready.run("-m", ours, "-cnv", status=1))
    assert error.startswith(f"error: cannot load {ours}: blk.3.ffn_up.weight is not ternary")
    assert re.search(r"; convert it again with `.*setup.* -md damaged -q i2_s` \(log: .*run.log\)$", error)
    assert (ready.home.logs / "run.log").is_file()
    away = shutil.copy(ours, tmp_path / "no checkpoint here.gguf")
    assert "is damaged; delete it, then download or convert it again" in error_of(
        ready.run("-m", away, "-cnv", status=1)
    )


def test_a_file_that_llama_cpp_itself_refuses_gets_the_same_remedy(ready, tmp_path):
    file = republish(ready.gguf, tmp_path / "a.gguf", changes={"llama.rope.dimension_count": 7})
    error = error_of(ready.run("-m", file, "-cnv", status=1))
    assert error.startswith(
        f"error: cannot load {file}: invalid n_rot: 7, expected 64; delete it, then download"
    )


def test_lost_kernels_are_named_by_a_tool_and_rebuilt_by_a_run(user):
    user.setup()
    (user.home.bin / KERNEL_LIBRARY).unlink()
    model = user.gguf
    direct = subprocess.run(
        [user.home.bin / "llama-completion", "-m", model, "-p", "hi"], capture_output=True, text=True
    )
    assert direct.returncode == 1
    assert "run `tritforge build`" in direct.stderr
    assert user.run(*CHAT, stdin=FRANCE).stdout == PARIS


def test_an_engine_that_died_between_turns_is_started_again(ready):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        ready.command("run_inference.py", *CHAT, "--json"), env=ready.env, **pipes
    ) as launcher:
        print(FRANCE, file=launcher.stdin, flush=True)
        first = json.loads(launcher.stdout.readline())
        (engine,) = psutil.Process(launcher.pid).children()
        engine.kill()
        assert has_ended(engine)
        second = json.loads(launcher.communicate(FRANCE, timeout=60)[0])
    assert (launcher.returncode, second["text"], second["cached_tokens"]) == (0, PARIS.strip(), 0)
    assert second["prompt_tokens"] > first["prompt_tokens"] + first["answer_tokens"]


def test_terminating_the_launcher_ends_the_engine(ready):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(ready.command("run_inference.py", *CHAT), env=ready.env, **pipes) as launcher:
        print(FRANCE, file=launcher.stdin, flush=True)
        assert launcher.stdout.readline() == PARIS
        (engine,) = psutil.Process(launcher.pid).children()
        launcher.send_signal(signal.SIGTERM)
        assert launcher.wait(60) == 130
        assert not engine.is_running()


@pytest.mark.parametrize(("key", "status"), [(b"\x04", 0), (b"\x03", 130)], ids=["ctrl-d", "ctrl-c"])
def test_a_chat_in_a_terminal(ready, key, status):
    controller, terminal = pty.openpty()
    name = os.ttyname(terminal)

    def take_terminal():
        os.setsid()
        os.close(os.open(name, os.O_RDWR))

    def read_until(ending):
        seen = b""
        while ending not in seen:
            assert select.select([controller], [], [], 60)[0], seen
            seen += os.read(controller, 4096)

    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    command = ready.command("run_inference.py", *CHAT)
    env = ready.env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, preexec_fn=take_terminal, **streams) as launcher:
        try:
            for typed in (FRANCE.encode(), key):
                read_until(b"\x1b[?2004h")  # the editor has the terminal
                os.write(controller, typed)
            assert launcher.communicate(timeout=60)[0].decode() == PARIS
            assert launcher.returncode == status
        finally:
            os.close(controller)
            os.close(terminal)
