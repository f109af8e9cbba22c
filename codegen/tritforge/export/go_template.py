"""A chat template in Ollama's language. It is read off what the model's own writes around the turns."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from tritforge.runtime.engine import Json

Render = Callable[[list[Json]], str]

_MARKS = {"system": "Qzsystemqz", "user": "Qzuserqz", "assistant": "Qzassistantqz"}


@dataclass(frozen=True)
class Frame:
    """The fixed texts of a prompt."""

    start: str  # up to the first question, without a system prompt
    before_system: str
    after_system: str  # up to the first question
    before_answer: str
    after_answer: str  # up to the next question
    end: str  # after the last question

    def prompt(self, system: str, turns: list[str]) -> str:
        start = self.before_system + system + self.after_system if system else self.start
        joints = ["", *[self.before_answer, self.after_answer] * len(turns)]
        return start + "".join(joint + turn for joint, turn in zip(joints, turns, strict=False)) + self.end

    def in_go(self) -> str:
        """Each text is a quoted string, so none can be taken for code or end the Modelfile's quotes."""

        def text(fixed: str) -> str:
            return f"{{{{- {json.dumps(fixed, ensure_ascii=False)} }}}}"

        return "\n".join(
            [
                f"{{{{- if .System }}}}{text(self.before_system)}{{{{ .System }}}}{text(self.after_system)}",
                f"{{{{- else }}}}{text(self.start)}{{{{ end }}}}",
                '{{- $last := "" }}',
                "{{- range .Messages }}",
                '{{- if eq .Role "user" }}',
                f'{{{{- if eq $last "assistant" }}}}{text(self.after_answer)}{{{{ end }}}}',
                '{{- .Content }}{{ $last = "user" }}',
                '{{- else if eq .Role "assistant" }}',
                f'{text(self.before_answer)}{{{{ .Content }}}}{{{{ $last = "assistant" }}}}',
                "{{- end }}",
                "{{- end }}",
                f'{{{{- if eq $last "user" }}}}{text(self.end)}{{{{ end }}}}',
            ]
        )


def find_frame(render: Render) -> tuple[Frame | None, bool]:
    """The frame, if there is one, and whether it also gives the template's prompts for longer chats."""

    def between(*roles: str) -> list[str]:
        text = render([{"role": role, "content": _MARKS[role]} for role in roles])
        return re.split("|".join(_MARKS.values()), text)

    chat, instructed = between("user", "assistant", "user"), between("system", "user")
    if len(chat) != 4:
        return None, False
    # A template with no place for a system prompt gets it before the first question.
    system = instructed[:2] if len(instructed) == 3 else [chat[0], "\n\n"]
    frame = Frame(chat[0], system[0], system[1], *chat[1:])
    turns = ["One?", "First.", "Two?", "Second.", "Three?"]
    messages: list[Json] = [
        {"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)
    ]
    samples = [(render(messages[:count]), frame.prompt("", turns[:count])) for count in (1, 5)]
    if len(instructed) == 3:
        samples.append(
            (render([{"role": "system", "content": "Obey."}, *messages]), frame.prompt("Obey.", turns))
        )
    return frame, all(theirs == ours for theirs, ours in samples)
