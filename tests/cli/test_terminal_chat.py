"""The chat as a person sees it, on an emulated terminal."""

import json

import pexpect
import psutil
import pytest

from bundled import CHAT, FRANCE, PARIS
from random_ggufs import random_gguf
from terminals import ALT_ENTER, CTRL_C, CTRL_D, UP, Terminal

QUESTION, ANSWER = FRANCE.strip(), PARIS.strip()


def test_editing_history_and_text_of_several_lines(ready):
    with Terminal(ready, *CHAT, "-n", 12) as chat:
        assert f"\n{ANSWER}\n" in chat.enter(f"half a line{CTRL_C}{QUESTION[1:]}\x01W")
        chat.enter("\x1b[200~one\rtwo\r/clear\x1b[201~")
        chat.enter(f"three{ALT_ENTER}four\\\rfive")
        chat.enter('"""six\r/help"""')
        assert chat.saved()[::2] == [QUESTION, "one\ntwo\n/clear", "three\nfour\nfive", "six\n/help"]
        chat.child.send(CTRL_D)
        assert chat.status() == 0
    with Terminal(ready, *CHAT) as chat:
        assert "/save my chat.json" in chat.enter(UP)
    assert (ready.home.logs / "chat-history.txt").stat().st_mode & 0o077 == 0


def test_the_commands(ready):
    with Terminal(ready, *CHAT) as chat:
        listed = chat.enter("/help")
        assert all(
            f"\n/{name} " in listed
            for name in ("clear", "system", "set", "retry", "save", "load", "stats", "exit")
        )
        assert "nothing to retry" in chat.enter("/retry")
        assert "/nope is no command" in chat.enter("/nope")
        assert "from 0 to 1" in chat.enter("/set top-p 3")
        chat.enter("/set n_predict 3")
        assert "n-predict       3" in chat.enter("/set")
        assert "The capital of\nwarning: the answer was cut short" in chat.enter(QUESTION)
        chat.enter("/set n-predict -1")
        assert ANSWER in chat.enter("/retry")
        assert "Answer   10 tokens in" in chat.enter("/stats")
        chat.enter("/system Be kind.")
        assert chat.saved() == ["Be kind.", QUESTION, ANSWER]
        chat.enter('/system ""')
        chat.enter("/clear")
        assert "nothing to save" in chat.enter("/save my chat.json")
        assert "Loaded 2 messages" in chat.enter("/load my chat.json")
        assert "Be kind." in chat.enter("/system")
        chat.enter("/clear")
        assert chat.saved() == ["Be kind."]

        (ready.cwd / "notes.txt").write_text("mine")
        for _ in range(2):
            assert "would be overwritten" in chat.enter("/save notes.txt")
        assert "is not a saved chat" in chat.enter("/load notes.txt")
        assert "No such file" in chat.enter("/load none.json")
        chat.child.send("/exit\r")
        assert (chat.status(), (ready.cwd / "notes.txt").read_text()) == (0, "mine")


def test_another_model_takes_over_the_conversation(ready):
    random_gguf(ready.cwd / "other.gguf", "bonsai-2")
    (ready.cwd / "broken.gguf").write_bytes(b"GGUF")
    with Terminal(ready, *CHAT, "-n", 12, "--kernel", "tl2") as chat:
        chat.enter(QUESTION)
        assert "On this machine: tiny-ternary-chat." in chat.enter("/model")
        assert "error: no-such-model is no file" in chat.enter("/model no-such-model")
        assert "error:" in chat.enter("/model broken.gguf")
        assert ANSWER in chat.enter("/retry")

        changed = chat.enter("/model other.gguf")
        assert "other.gguf: q2_0 kernels" in changed and "warning" not in changed
        assert len(psutil.Process(chat.child.pid).children()) == 1
        assert chat.saved() == [QUESTION, ANSWER]
        assert ANSWER not in chat.enter("/retry")
        chat.enter("/model tiny-ternary-chat")
        assert ANSWER in chat.enter("/retry")


def test_a_long_turn_shows_progress_and_one_that_is_too_long_loses_nothing(ready):
    with Terminal(ready, *CHAT, "-c", 512, "-n", 10) as chat:
        chat.enter(QUESTION)
        assert "context holds 512; raise -c" in chat.enter(f"\x1b[200~{'7' * 600}\x1b[201~")
        assert chat.saved() == [QUESTION, ANSWER]
        assert b"Reading the prompt" not in chat.raw
        chat.enter(f"\x1b[200~{'7' * 300}\x1b[201~")
        assert b"Reading the prompt" in chat.raw and "Reading the prompt" not in chat.text


def test_ctrl_c_stops_an_answer_and_the_chat_goes_on(ready):
    with Terminal(ready, *CHAT, "-c", 32768, "--", "--ignore-eos") as chat:
        chat.child.send(QUESTION + "\r")
        chat.until(lambda: ANSWER in chat.text)
        chat.child.send(CTRL_C)
        chat.until(lambda: chat.text.endswith("Stopped.\n\n>"))
        assert chat.saved()[1].startswith(ANSWER)


def test_the_conversation_outlives_an_engine_that_dies_in_mid_answer(ready):
    with Terminal(ready, *CHAT, "-c", 32768, "--", "--ignore-eos") as chat:
        chat.child.send(QUESTION + "\r")
        chat.until(lambda: ANSWER in chat.text)
        psutil.Process(chat.child.pid).children()[0].kill()
        chat.until(lambda: "error: llama.cpp" in chat.text and chat.text.endswith("\n>"))
        chat.enter("/set n-predict 1")
        assert "started again" in chat.enter("Go on")
        assert chat.saved()[::2] == [QUESTION, "Go on"]


def forced(text):
    return "--", "--grammar", f"root ::= {json.dumps(text)}"


def test_markdown_is_rendered_once_and_nothing_is_lost(ready):
    text = "Some **bold** <tag>\nnext line\n\n```\na\n\nb\n```\n\n1. one\n\n2. two\n\nThe end"
    with Terminal(ready, *CHAT, *forced(text)) as chat:
        lines = [line.strip() for line in chat.enter("Go").splitlines() if line.strip()]
        assert lines == ["Go", "Some bold <tag>", "next line", "a", "b", "1 one", "2 two", "The end", ">"]
        row = next(at for at, line in enumerate(chat.screen.display) if line.startswith("Some"))
        assert [chat.screen.buffer[row][column].bold for column in (0, 5)] == [False, True]


@pytest.mark.parametrize("form", [["Go"], ["-p", "Go"], ["-p", "Go", "--json"]])
def test_a_model_cannot_steer_the_terminal(ready, form):
    chat = Terminal(ready, *form, "-t", 1, *forced("a\x1b]0;title\x07b\x9b2J&#27;c <http://x/%1B%5D2;z%07>"))
    chat.child.expect(pexpect.EOF)
    assert b"title" in chat.child.before
    assert not any(
        sequence in chat.child.before for sequence in (b"\x1b]", b"\x07", "\x9b".encode(), b"\x1bc")
    )
