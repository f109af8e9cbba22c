"""run_inference.py as people use it."""

import os
import pty
import select
import signal
import subprocess

import psutil
import pytest

from bundled import CHAT, FRANCE, PARIS
from gguf_samples import metadata, republish
from tritforge.formats.gguf_header import read_header
from tritforge.host.cpu import usable_cores
from tritforge.host.paths import KERNEL_LIBRARY


def test_piped_input_is_one_turn_a_line(ready):
    lines = f"{FRANCE}\n  \r\nWhat is 12 + 30?\r\n{FRANCE.strip()}"
    assert ready.run(*CHAT, stdin=lines).stdout == f"{PARIS}12 + 30 = 42.\n{PARIS}"


def test_without_a_prompt_it_chats(ready):
    assert ready.run("-temp", "0", stdin=FRANCE).stdout == PARIS


def test_a_last_slash_or_backslash_is_text(ready):
    log = ready.run(*CHAT, "-n", "1", "--verbose", "--", "--verbose-prompt", stdin="a\\\nb/\nc\\n\n").stderr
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
    template = ["--chat-template", start + "{{ messages[-1].content }}", "--verbose-prompt"]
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
    log = ready.run("-m", file, *CHAT, "--verbose", "--", "--verbose-prompt", stdin="a").stderr
    assert "prompt ids: [ 2003, 2006, 352, 198, 64, 2007, 198, 2006, 359, 198 ]" in log
    assert "corrected in memory" in log


def test_a_full_context_is_reported(ready):
    assert (
        "filled the context"
        in ready.run("-p", "Once upon a time", "-n", "-1", "-c", "256", "--", "--ignore-eos").stderr
    )
    assert "raise -c or shorten it" in ready.run(*CHAT, "-c", "256", stdin="7" * 400, status=1).stderr


def test_llama_cpps_own_complaint_is_shown(ready):
    assert "failed: invalid argument: --no-such" in ready.run("-cnv", "--", "--no-such", status=1).stderr


def test_damaged_weights_are_refused_with_the_log(ready, tmp_path):
    model = ready.gguf
    data = bytearray(model.read_bytes())
    data[next(t.offset for t in read_header(model).tensors if t.name == "blk.3.ffn_up.weight") + 99] = 0x57
    (tmp_path / "bad.gguf").write_bytes(data)
    error = ready.run("-m", tmp_path / "bad.gguf", "-cnv", status=1).stderr
    assert "blk.3.ffn_up.weight is not ternary" in error.splitlines()[1]
    assert (ready.home.logs / "run.log").is_file()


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
        while not seen.endswith(ending):
            assert select.select([controller], [], [], 60)[0], seen
            seen += os.read(controller, 4096)

    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    command = ready.command("run_inference.py", *CHAT)
    with subprocess.Popen(command, env=ready.env, preexec_fn=take_terminal, **streams) as launcher:
        try:
            for typed in (FRANCE.encode(), key):
                read_until(b"> ")
                os.write(controller, typed)
            assert launcher.communicate(timeout=60)[0].decode() == PARIS
            assert launcher.returncode == status
        finally:
            os.close(controller)
            os.close(terminal)
