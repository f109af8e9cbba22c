"""`tritforge run` on an emulated terminal."""

import json
import time
from contextlib import suppress

import pexpect
import pyte

UP, CTRL_C, CTRL_D, ALT_ENTER = "\x1b[A", "\x03", "\x04", "\x1b\r"
EDITING = b"\x1b[?2004h"  # the line editor asks for bracketed paste


class Terminal:
    def __init__(self, user, *words):
        self.user, self.screen, self.raw = user, pyte.Screen(100, 200), b""
        self.stream = pyte.ByteStream(self.screen)
        program, *arguments = user.command("tritforge", "run", *words)
        env = user.env | {"TERM": "xterm-256color", "NO_COLOR": "", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.child = pexpect.spawn(program, arguments, cwd=user.cwd, env=env, dimensions=(200, 100))

    def __enter__(self):
        self.until(lambda: EDITING in self.raw)
        return self

    def __exit__(self, *failure):
        self.child.close(force=True)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def until(self, happened):
        deadline = time.monotonic() + 90
        while not happened():
            assert time.monotonic() < deadline, self.text
            with suppress(pexpect.TIMEOUT):
                self.raw += (data := self.child.read_nonblocking(1 << 16, 0.2))
                self.stream.feed(data)

    def enter(self, keys):
        """Return what appears up to the next prompt."""
        prompts, start = self.raw.count(EDITING), len(self.text)
        self.child.send(keys + "\r")
        self.until(lambda: self.raw.count(EDITING) > prompts and self.text.endswith("\n>"))
        return self.text[start:]

    def saved(self):
        (self.user.cwd / "my chat.json").unlink(missing_ok=True)
        self.enter("/save my chat.json")
        return [message["content"] for message in json.loads((self.user.cwd / "my chat.json").read_bytes())]

    def status(self):
        self.child.expect(pexpect.EOF)
        self.child.close()
        return self.child.exitstatus
