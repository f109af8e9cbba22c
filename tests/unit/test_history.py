"""Histories that a chat template would refuse, or would make the model read again."""

import base64
import json
from itertools import product

import pytest

from documents import flag, pdf
from planned import planned
from tritforge.requests import history, pdf_pages
from tritforge.requests.errors import RequestError
from tritforge.requests.media import MediaReader

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
HUGE = '{"a": ' + "9" * 400 + "}"
DEEP = '{"a": ' + "[" * 300 + "]" * 300 + "}"


def turns(roles):
    names = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": names[role], "content": f"{role}{at}"} for at, role in enumerate(roles)]


def folded(roles):
    messages = history.with_one_system_message(turns(roles))
    return [
        (m["role"], m["content"] if isinstance(m["content"], str) else m["content"][0]["text"])
        for m in messages
    ]


def file(data, **more):
    return {"type": "file", "file": {"file_data": "data:x;base64," + base64.b64encode(data).decode(), **more}}


def read(*parts, role="user", later=()):
    messages = [{"role": role, "content": list(parts)}, *turns(later)]
    return history.with_readable_parts(messages, MediaReader(planned(), set).parts)[0]["content"][0]["text"]


def test_a_late_note_joins_the_turn_beside_it():
    assert folded("sdusatsasuas") == [
        ("system", "s0\n\nd1"),
        ("user", "u2\n\nSystem note:\ns3"),
        ("assistant", "a4"),
        ("tool", "t5\n\nSystem note:\ns6"),
        ("assistant", "a7"),
        ("user", "System note:\ns8\n\nu9"),
        ("assistant", "a10"),
        ("user", "System note:\ns11"),
    ]


def test_what_comes_after_an_answer_changes_nothing_before_it():
    for before, after in product(
        map("".join, product("suat", repeat=3)), map("".join, product("suat", repeat=2))
    ):
        known = folded(before + "a")
        assert folded(before + "a" + after)[: len(known)] == known


@pytest.mark.parametrize(
    ("given", "sound"),
    [
        ('{"a": "é"}', {"a": "é"}),
        ({"a": 1}, {"a": 1}),
        ({"a": 10**30 + 1}, {"a": 10**30 + 1}),
        pytest.param(HUGE, {"invalid_arguments": HUGE}, id="huge"),
        pytest.param(DEEP, {"invalid_arguments": DEEP}, id="deep"),
        *[(empty, {}) for empty in ("", " ", None, "null")],
        *[(t, {"invalid_arguments": t}) for t in ('{"a": "Ro', "[1]", "7", '{"a": NaN}', '{"a": "\\ud83d"}')],
    ],
)
def test_a_calls_arguments_become_an_object(given, sound):
    message = history.with_sound_calls({"tool_calls": [{"function": {"name": "f", "arguments": given}}]})
    assert json.loads(message["tool_calls"][0]["function"]["arguments"]) == sound


@pytest.mark.parametrize("data", [b"a\nb", b"\xef\xbb\xbfa\r\nb", "a\rb".encode("utf-16"), pdf("a", "b")])
def test_a_file_is_its_text(data):
    assert read(file(data, filename="notes")).replace("a\n\nb", "a\nb") == "notes\n\na\nb\n\n"


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (IMAGE, "image input is not supported"),
        (file(b"\x89PNG"), "not UTF-8 text"),
        (file(pdf("a")[:60]), "damaged"),
        (file(pdf("a", password="secret")), "needs a password"),
        (file(pdf(flag())), "holds no text"),
        ({"type": "file", "file": {"file_id": "a"}}, "URL or id"),
    ],
)
def test_a_part_that_cannot_be_read_is_refused_only_while_it_can_be_taken_back(part, cause):
    with pytest.raises(RequestError, match=cause):
        read(part, later="s")
    assert cause in read(part, role="tool") and cause in read(part, later="u")


def test_no_pdf_of_a_conversation_is_read_twice(monkeypatch):
    parts = [file(pdf(*[text] * pages)) for pages in range(1, 11) for text in ("a", "")]
    first = [read(part, later="u") for part in parts[:4]]
    # Each reading starts a process, so the rest are stood in for.
    monkeypatch.setattr(pdf_pages, "read_pages", lambda *_: [pdf_pages.Page("b", False, None)])
    first += [read(part, later="u") for part in parts[4:]]
    monkeypatch.delattr(pdf_pages, "read_pages")
    assert [read(part, later="u") for part in parts] == first
