"""The arguments after `run --` are llama-completion's. Most suit the server, or can be done here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

# These need llama-completion's own loop or only print something. It refuses the last five, as we must.
_ONLY_THERE = frozenset(
    """-r --reverse-prompt --in-prefix --in-suffix --in-prefix-bos --prompt-cache --prompt-cache-all
    --prompt-cache-ro --context-shift -gan --grp-attn-n -gaw --grp-attn-w -i --interactive -if
    --interactive-first -bf --binary-file -ptc --print-token-count --display-prompt
    -h --help --usage --version -cl --cache-list --completion-bash --list-devices
    --host --port --api-key --api-key-file --api-prefix""".split()  # noqa: SIM905
)
_VARIABLES_ONLY_THERE = ("LLAMA_ARG_CONTEXT_SHIFT", "LLAMA_ARG_GRP_ATTN_N")
_VALUES = {
    **dict.fromkeys(("-p", "--prompt"), "prompt"),
    **dict.fromkeys(("-f", "--file"), "prompt_file"),
    **dict.fromkeys(("-sys", "--system-prompt"), "system"),
    **dict.fromkeys(("-sysf", "--system-prompt-file"), "system_file"),
    **dict.fromkeys(("-j", "--json-schema"), "schema"),  # in a chat, the server takes one only from a request
    **dict.fromkeys(("-jf", "--json-schema-file"), "schema_file"),
    **dict.fromkeys(("-co", "--color"), "color"),
}
_SWITCHES = {
    **dict.fromkeys(("-cnv", "--conversation"), ("chat", True)),
    **dict.fromkeys(("-no-cnv", "--no-conversation"), ("chat", False)),
    **dict.fromkeys(("-st", "--single-turn"), ("single_turn", True)),
    **dict.fromkeys(("-e", "--escape"), ("escape", True)),
    **dict.fromkeys(("-mli", "--multiline-input"), ("multiline", True)),
    "--no-escape": ("escape", False),
    "--verbose-prompt": ("shows_ids", True),
    "--simple-io": ("simple_io", True),
    "--no-display-prompt": ("display", False),
}


@dataclass(frozen=True)
class PassedOn:
    for_server: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)
    switches: dict[str, bool] = field(default_factory=dict)
    only_there: str | None = None  # an argument that the server cannot stand in for

    def needs_completion(self, chat: bool) -> bool:
        """Outside a chat, any of llama-completion's own arguments is left to it."""
        return bool(self.only_there or (not chat and (self.values or self.switches)))


def sort_out(words: Sequence[str]) -> PassedOn:
    for_server, values = [], {}
    switches: dict[str, bool] = {}
    only_there = next((name for name in _VARIABLES_ONLY_THERE if name in os.environ), None)
    rest = iter(words)
    for word in rest:
        flag = word.replace("_", "-") if word.startswith("--") else word
        if flag in _VALUES and (value := next(rest, None)) is not None:
            values[_VALUES[flag]] = value
        elif flag in _SWITCHES:
            switches.update([_SWITCHES[flag]])
        else:
            for_server.append(word)
            only_there = only_there or (flag if flag in _ONLY_THERE else None)
    return PassedOn(for_server, values, switches, only_there)
