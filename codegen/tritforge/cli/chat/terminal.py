"""The chat on a terminal: a line editor, and the commands that begin with a slash."""

import re
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

from tritforge.cli.chat.display import Display, ctrl_c_stops_only_this
from tritforge.cli.chat.sampling import SETTINGS
from tritforge.cli.chat.scripts import question, take_turn
from tritforge.cli.chat.switching import ModelSwitch
from tritforge.errors import EngineError, TritforgeError, from_os_error
from tritforge.host.paths import users_path
from tritforge.host.progress import SILENT
from tritforge.requests import reasoning, rules
from tritforge.requests.replies import Reply
from tritforge.requests.request import Request
from tritforge.runs.attachments import Attachment, pieces_of
from tritforge.runs.conversation import Conversation
from tritforge.runs.saved_chats import SavedChats
from tritforge.runtime.engine import Json
from tritforge.runtime.sampling import Sampling
from tritforge.shapes.settings import EFFORTS

_QUOTES = '"""'
_KEYS = (
    f"Enter sends. For a new line press Alt-Enter, end the line with \\, or put the text between {_QUOTES}.",
    "Up and Ctrl-R recall lines. Ctrl-C stops an answer or clears the line, and Ctrl-D ends the chat.",
)
_SWITCH = {"on": True, "true": True, "off": False, "false": False}


class TerminalChat:
    def __init__(
        self, conversation: Conversation, display: Display, history: Path, models: ModelSwitch
    ) -> None:
        self._chat, self._display, self._say = conversation, display, display.reporter.note
        self._last: Reply | None = None
        self._files, self._models = SavedChats(), models
        self._attached: list[Attachment] = []  # to the next message
        self._commands: dict[str, tuple[Callable[[str], None], str, str]] = {
            "/help": (self._help, "", "Show this list."),
            "/attach": (
                self._attach,
                "[FILE]",
                'Add a text, picture or PDF to the next message. "" drops them.',
            ),
            "/clear": (self._clear, "", "Forget the conversation, and keep the system prompt."),
            "/system": (self._system, "[TEXT]", 'Show or set the system prompt. "" removes it.'),
            "/set": (self._set, "[NAME VALUE]", "Show or change the settings."),
            "/model": (self._model, "[NAME]", "Show the models, or go on with another."),
            "/retry": (self._retry, "", "Answer the last turn again."),
            "/save": (self._save, "FILE", "Write the conversation as JSON."),
            "/load": (self._load, "FILE", "Go on with a saved conversation."),
            "/stats": (self._stats, "", "Show the speed of the last answer, and the context in use."),
            "/exit": (self._exit, "", "End the chat."),
        }
        self._editor: PromptSession[str] = PromptSession(
            "> ",
            prompt_continuation=". ",
            multiline=True,
            history=_history(history),
            completer=WordCompleter(list(self._commands), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            key_bindings=_key_bindings(),
            output=create_output(sys.stderr),
        )

    def run(self, unescape: Callable[[str], str]) -> None:
        with suppress(EOFError):
            while True:
                self._say("")
                line = self._editor.prompt().strip()
                try:
                    self._take(unescape(line))
                except (TritforgeError, OSError) as error:
                    if isinstance(error, BrokenPipeError):
                        raise
                    self._display.reporter.fault(
                        str(from_os_error(error) if isinstance(error, OSError) else error)
                    )

    def _take(self, line: str) -> None:
        if command := re.fullmatch(r"(/[a-z]+|/\?)(?:\s+(.*))?", line, re.DOTALL | re.IGNORECASE):
            name = {"/?": "/help", "/bye": "/exit", "/quit": "/exit"}.get(
                command[1].lower(), command[1].lower()
            )
            if name not in self._commands:
                raise EngineError(
                    f"{name} is no command", remedy=f"see /help, or put the text between {_QUOTES}"
                )
            self._commands[name][0](command[2] or "")
        elif text := _unquoted(line):
            self._ask(text)

    def _ask(self, text: str) -> None:
        """Files stay attached until a turn has been taken with them."""
        turn = question(text, pieces_of(self._attached, self._chat.client.run.picture_tokens, SILENT))
        try:
            self._answer(turn)
        finally:
            if any(taken is turn for taken in self._chat.turns[-2:]):
                self._attached = []
            elif self._attached:
                self._say('The files stay attached; /attach "" drops them.')

    def _attach(self, rest: str) -> None:
        if rest == '""':
            self._attached = []
        elif rest:
            path = _file("/attach", rest)
            # A terminal writes a backslash before each space of a file that is dragged onto it.
            path = path if path.exists() else _file("/attach", re.sub(r"\\([^\w.\\])", r"\1", rest))
            with ctrl_c_stops_only_this():
                file = Attachment.read(path)
                pieces_of([file], self._chat.client.run.picture_tokens, self._display.reporter)
                self._attached.append(file)
        names = ", ".join(str(file.path) for file in self._attached)
        self._say(f"The next message comes with {names}." if names else "No file is attached.")

    def _answer(self, turn: Json) -> None:
        self._last = take_turn(self._chat, turn, self._display, in_chat=True)
        if self._last.stop == "interrupted":
            self._say("Stopped.")

    def _help(self, rest: str) -> None:
        for name, (_, takes, does) in self._commands.items():
            self._say(f"{name + ' ' + takes:<19}{does}")
        for line in ("", *_KEYS):
            self._say(line)

    def _clear(self, rest: str) -> None:
        self._chat.restart([self._chat.system] if self._chat.system else [])
        self._attached = []
        self._say("The conversation is cleared.")

    def _system(self, rest: str) -> None:
        if rest:
            self._chat.set_system(None if rest == '""' else _unquoted(rest))
        system = self._chat.system
        self._say(f"The system prompt is: {system['content']}" if system else "There is no system prompt.")

    def _set(self, rest: str) -> None:
        name, value = [*rest.removeprefix("parameter ").split(maxsplit=1), "", ""][:2]  # as Ollama words it
        if name := name.lstrip("-").lower().replace("_", "-"):
            self._chat.settings = _changed(
                self._chat.settings, "temperature" if name == "temp" else name, value
            )
            return self._say(f"{name} is now {value}.")
        settings, run = self._chat.settings, self._chat.client.run
        now = rules.sampling_of(settings, run).given()
        now["max_tokens"] = run.max_tokens if settings.max_tokens is None else settings.max_tokens
        now["think_budget"] = reasoning.budget_of(settings, run)
        for name, setting in SETTINGS.items():
            shown = now.get(setting.field, -1)
            self._say(f"{name:<16}{shown if isinstance(shown, int) else format(shown, 'g')}")
        if effort := reasoning.effort_of(settings, run) if reasoning.thinks(settings, run) else "none":
            effort = reasoning.nearest_effort(effort, self._chat.client.abilities().refused_efforts)
        self._say(f"{'effort':<16}{effort or 'default'}")
        self._say("/set also takes stop TEXT, and think on or off.")

    def _model(self, rest: str) -> None:
        if not rest:
            return self._models.show(self._chat)
        self._last = None
        self._models.switch(self._chat, rest.strip("\"'"))

    def _retry(self, rest: str) -> None:
        turns, first = self._chat.turns, self._chat.first_kept
        asked = [at for at, turn in enumerate(turns) if turn["role"] == "user"]
        if not asked:
            raise EngineError("there is nothing to retry", remedy="ask something first")
        self._chat.turns, self._chat.first_kept = turns[: asked[-1]], min(first, asked[-1])
        self._chat.tokens = None
        try:
            self._answer(turns[asked[-1]])
        finally:
            if len(self._chat.turns) == asked[-1]:  # no new answer came
                self._chat.turns = turns

    def _save(self, rest: str) -> None:
        self._files.save(path := _file("/save", rest), self._chat.messages)
        self._say(f"Saved to {path}.")

    def _load(self, rest: str) -> None:
        self._chat.restart(self._files.load(path := _file("/load", rest)))
        self._say(f"Loaded {len(self._chat.turns)} messages from {path}.")

    def _stats(self, rest: str) -> None:
        if not (last := self._last) or last.stop == "interrupted":
            return self._say("No answer has just been finished.")
        read, room = last.prompt_tokens - last.cached_tokens, self._chat.client.run.room
        self._say(f"Prompt   {_speed(read, last.prompt_seconds)}, and {last.cached_tokens} from the cache")
        self._say(f"Answer   {_speed(last.answer_tokens, last.answer_seconds)}")
        self._say(f"Context  {last.prompt_tokens + last.answer_tokens} of {room} tokens")

    def _exit(self, rest: str) -> None:
        raise EOFError


def _speed(tokens: int, seconds: float) -> str:
    return f"{tokens} tokens in {seconds:.2f} s" + (f" ({tokens / seconds:.1f} a second)" if seconds else "")


def _unquoted(text: str) -> str:
    is_quoted = len(text) >= 2 * len(_QUOTES) and text.startswith(_QUOTES) and text.endswith(_QUOTES)
    return text[len(_QUOTES) : -len(_QUOTES)].strip("\n") if is_quoted else text


def _file(command: str, text: str) -> Path:
    if not text:
        raise EngineError(f"{command} needs a file", remedy=f"type {command} chat.json")
    return users_path(text.strip("\"'"))


def _changed(settings: Request, name: str, text: str) -> Request:
    if name == "stop":
        text = text[1:-1] if re.fullmatch('".*"', text) else text
        return replace(settings, stop=[text] if text else [])
    if name == "think" and text.lower() in _SWITCH:
        return replace(settings, think=_SWITCH[text.lower()])
    if name == "effort":
        if text.lower() == "none":
            return replace(settings, think=False)
        if text.lower() not in EFFORTS:
            raise EngineError(f"{text!r} is no effort", remedy=f"choose from none, {', '.join(EFFORTS)}")
        return replace(settings, think=True, effort=text.lower())
    if name not in SETTINGS:
        raise EngineError(f"cannot set {name} to {text!r}", remedy="/set alone lists the settings")
    try:
        value = SETTINGS[name].parse(text)
    except ArgumentTypeError as error:
        raise EngineError(f"{name}: {error}", remedy="give another value") from None
    if SETTINGS[name].field == "max_tokens":
        return replace(settings, max_tokens=int(value))
    if SETTINGS[name].field == "think_budget":
        return replace(settings, think_budget=int(value))
    return replace(settings, sampling=Sampling.of({SETTINGS[name].field: value}).over(settings.sampling))


def _history(path: Path) -> History:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError:  # a home that cannot be written can still chat
        return InMemoryHistory()
    return FileHistory(path)


def _key_bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        line = event.current_buffer
        has_backslash = line.text.endswith("\\") and line.cursor_position == len(line.text)
        line.delete_before_cursor(has_backslash)
        is_open = re.match(rf"(/system\s+)?{_QUOTES}", line.text) and line.text.count(_QUOTES) == 1
        if is_open or has_backslash:
            line.insert_text("\n")
        else:
            line.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c")
    def clear(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.reset()
        else:
            event.app.exit(exception=KeyboardInterrupt)

    return keys
