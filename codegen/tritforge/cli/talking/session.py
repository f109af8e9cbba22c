"""One `run` on a private server, in whichever of its forms."""

import json
import os
import re
import sys
from argparse import Namespace
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tritforge.cli.console import RichReporter, console
from tritforge.cli.talking import scripts
from tritforge.cli.talking.constraints import request_fields, unenforced
from tritforge.cli.talking.display import Display
from tritforge.errors import EngineError
from tritforge.host import advice
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.runtime import streams
from tritforge.runtime.answers import Asker
from tritforge.runtime.conversation import Conversation
from tritforge.runtime.passed_on import PassedOn
from tritforge.runtime.private import PrivateServer

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "'": "'", '"': '"', "\\": "\\"}


@dataclass(frozen=True)
class Session:
    home: Home
    args: Namespace
    passed: PassedOn
    server: PrivateServer
    reporter: RichReporter

    def _parts(self, chat: bool, markdown: bool = False) -> tuple[Asker, Display]:
        fields, unquote = request_fields(self.args, self.server.inference.model, chat)
        if not fields and (given := self._read("schema")):
            try:
                fields = {"json_schema": json.loads(given)}
            except ValueError as error:
                raise EngineError(
                    f"the schema is not JSON ({error})", remedy="check the arguments after --"
                ) from None
        if keywords := sorted(set(unenforced(fields.get("json_schema")))):
            self.reporter.warn(
                f"llama.cpp does not enforce the schema's {', '.join(keywords)}; check the answers"
            )
        markdown = markdown and not (fields or self.args.json) and console().is_interactive and os.isatty(1)
        asker = Asker(self.server, fields | ({"stop": self.args.stop} if self.args.stop else {}))
        return asker, Display(self.reporter, self.args.json, markdown, unquote=unquote)

    def _read(self, name: str) -> str | None:
        """An argument of llama-completion's, or the file for it."""
        file = self.passed.values.get(f"{name}_file")
        return scripts.read_text(Path(file)) if file else self.passed.values.get(name)

    def _given(self, name: str) -> str:
        return self._escaped(self._read(name) or "")

    def _escaped(self, text: str) -> str:
        def meaning(found: re.Match[str]) -> str:
            return _ESCAPES.get(found[1]) or chr(int(found[1][1:], 16))

        return (
            re.sub(r"""\\([nrt'"\\]|x[0-9a-fA-F]{2})""", meaning, text)
            if self.passed.switches.get("escape")
            else text
        )

    def _conversation(self, asker: Asker) -> Conversation:
        system = self._given("system") or self._escaped(self.args.prompt or "")
        return Conversation(
            asker, self.reporter, system, self.args.verbose and "shows_ids" in self.passed.switches
        )

    def continue_prompt(self) -> None:
        asker, display = self._parts(chat=False)
        if streams.is_waiting():
            form = advice.command("run", "QUESTION")
            self.reporter.note(f"-p leaves standard input unread; to ask about it, use {form}.")
        if self.args.prompt and os.isatty(1) and not self.args.json:
            print(self.args.prompt, end="", file=sys.stderr, flush=True)  # so that the text reads on from it
        scripts.continue_prompt(asker, self.args.prompt or "", display)

    def answer(self, question: str) -> None:
        asker, display = self._parts(chat=True, markdown=True)
        scripts.take_turn(
            self._conversation(asker), scripts.joined(self._given("prompt"), question), display, in_chat=False
        )

    def answer_each_line(self, start: str, at_once: int) -> None:
        asker, display = self._parts(chat=True)
        start = scripts.joined(self._given("prompt"), start)
        scripts.answer_each_line(partial(self._conversation, asker), start, at_once, display)

    def chat(self, first: str) -> None:
        on_terminal = bool(sys.stdin and sys.stdin.isatty())
        asker, display = self._parts(chat=True, markdown=on_terminal)
        conversation = self._conversation(asker)
        if first := scripts.joined(self._given("prompt"), first):
            scripts.take_turn(conversation, first, display, in_chat=True)
        is_single = "single_turn" in self.passed.switches
        if first and is_single:
            return
        if on_terminal and not is_single:
            from tritforge.cli.talking.chat import TerminalChat  # slow to import

            self.reporter.note("Ctrl-C stops an answer, Ctrl-D ends the chat, and /help lists the commands.")
            history, multiline = self.home.log(Log.CHAT_HISTORY), "multiline" in self.passed.switches
            return TerminalChat(conversation, replace(display, has_keyboard=True), history, multiline).run(
                self._escaped
            )
        for line in streams.input_lines():
            if isinstance(line, EngineError):
                raise line
            if line.strip(" \t"):
                scripts.take_turn(conversation, self._escaped(line), display, in_chat=True)
                if is_single:
                    return
