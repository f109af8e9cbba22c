"""A chat's turns within its context, and in files."""

import json
from types import SimpleNamespace

import pytest

from planned import planned
from tritforge.errors import EngineError
from tritforge.host.progress import SILENT
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.runs.conversation import Conversation
from tritforge.runs.saved_chats import SavedChats

CHAT = [
    {"role": "system", "content": "Be kind", "name": "rules"},
    {"role": "user", "content": [{"type": "text", "text": "Rain?"}], "name": "Ann"},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "a", "function": {"name": "weather"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "No"},
]
OTHER = [{"role": "user", "content": "Mine"}]


@pytest.mark.parametrize("turns", [2, 70, 78, 500, 50_000])
def test_a_long_chat_is_cut_to_half_the_context_without_rendering_it_whole(turns):
    rendered, asked = [], []

    def prompt_ids(request):
        rendered.append(len(request.messages))
        return [0] * 10 * len(request.messages)

    client = SimpleNamespace(run=planned(context=1024), prompt_ids=prompt_ids)
    client.answer = lambda request, reply: asked.extend(request.messages) or ()
    chat = Conversation(client, Request(), SILENT)
    chat.restart([{"role": ("user", "assistant")[at % 2], "content": "a"} for at in range(turns)])
    list(chat.answer(OTHER[0], Reply()))
    assert (len(asked), asked[0]["role"]) == (turns + 1 if turns < 76 else 51, "user")
    assert sum(rendered) < 500


def test_every_field_survives_loading_and_saving_through_a_link(tmp_path):
    (file := tmp_path / "chat.json").write_text(json.dumps(CHAT), "utf-8-sig")
    (link := tmp_path / "link.json").symlink_to(file)
    files, chat = SavedChats(), Conversation(None, Request(), SILENT)
    chat.restart(files.load(link))
    files.save(link, chat.messages + OTHER)
    assert (link.is_symlink(), json.loads(file.read_bytes())) == (True, CHAT + OTHER)


def test_what_another_chat_saved_is_replaced_only_after_a_question(tmp_path):
    mine, theirs, file = SavedChats(), SavedChats(), tmp_path / "chat.json"
    mine.save(file, CHAT)
    theirs.save(file, theirs.load(file) + OTHER)
    with pytest.raises(EngineError, match="has changed since this chat used it; give the same command again"):
        mine.save(file, CHAT)
    assert json.loads(file.read_bytes()) == CHAT + OTHER
    mine.save(file, CHAT)
    assert json.loads(file.read_bytes()) == CHAT


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"role": "user", "content": "a"},\n]', r"not valid JSON \(.*line \d column"),
        ('{"role": "user"}', "no list of messages"),
        ('[{"role": "user", "content": "a"}, {"role": "me", "content": "a"}]', "message 2 lacks a role"),
        ('[{"role": "user", "content": "\\ud800"}]', "not valid JSON"),
    ],
)
def test_what_is_wrong_with_a_saved_chat_is_named(tmp_path, text, cause):
    (file := tmp_path / "chat.json").write_text(text)
    with pytest.raises(EngineError, match=cause):
        SavedChats().load(file)
