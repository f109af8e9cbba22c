"""The engine's refusals, which it writes as `[tritforge:CODE] cause` in its log or in an HTTP error."""

import re
from enum import Enum
from typing import NamedTuple

from tritforge.convert.recipe import remedy_for_damage
from tritforge.errors import EngineError, ModelError
from tritforge.formats.gguf_header import Header
from tritforge.host import advice

# A cause may hold line feeds, so it ends only where llama.cpp's next message begins.
_REFUSAL = re.compile(
    r"\[tritforge:([a-z-]+)\] (.*?)(?=\d+\.\d\d\.\d{3}\.\d{3} |\n(?:llama_\w+|gguf_\w+|error): |\Z)",
    re.DOTALL,
)
_LONGEST_CAUSE = 600


class Code(Enum):
    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"
    PATTERN = "tokenizer-pattern"
    KERNELS = "kernels"
    MEMORY = "memory"
    TEMPLATE_INVALID = "template-invalid"
    TOOL_TEMPLATE_INVALID = "tool-template-invalid"
    TEMPLATE_REFUSED = "template-refused"
    TEMPLATE_FAILED = "template-failed"
    ENCODER = "encoder"
    PICTURE = "picture"


LOADING = (Code.DAMAGED, Code.UNSUPPORTED, Code.PATTERN, Code.KERNELS, Code.MEMORY)
"""Those with which a model does not load."""

_OTHER_TEMPLATE = "give one with -- --chat-template-file FILE"
_REMEDIES = {
    Code.UNSUPPORTED: "update tritforge, or choose another file or model",
    Code.PATTERN: "choose a model with another tokenizer (docs/tokenizers.md lists the patterns that run)",
    Code.MEMORY: "close other programs, or choose a smaller model",
    Code.ENCODER: "delete the encoder's file, then pull the model with --vision, or put its own beside it",
    Code.PICTURE: "send a PNG, JPEG, WebP or GIF as a data: URL, in a user's message or a tool's result",
    Code.TEMPLATE_INVALID: _OTHER_TEMPLATE,
    Code.TOOL_TEMPLATE_INVALID: _OTHER_TEMPLATE,
    Code.TEMPLATE_REFUSED: "leave out the system prompt, or give another with -- --chat-template-file FILE",
    Code.TEMPLATE_FAILED: "change the conversation, or give another template with -- --chat-template-file",
}


class RefusedFileError(ModelError, EngineError):
    """The fault is the file's, and the engine did not start because of it."""


class Refusal(NamedTuple):
    code: Code
    cause: str

    def remedy(self, model: Header | None) -> str:
        if self.code is Code.DAMAGED:
            return remedy_for_damage(model) if model else "delete it, then download or convert it again"
        if self.code is Code.KERNELS:
            return f"run {advice.command('build')}"
        return _REMEDIES[self.code]

    def describe(self, model: Header | None) -> str:
        if self.code in LOADING:
            return f"cannot load {model.path if model else 'the model'}: {self.cause}"
        if self.code in (Code.ENCODER, Code.PICTURE):
            return self.cause
        if self.code is Code.TEMPLATE_REFUSED:
            return f"The model's chat template refused the conversation: {self.cause}"
        verb = "render" if self.code is Code.TEMPLATE_FAILED else "read"
        return f"llama.cpp cannot {verb} this model's chat template ({self.cause})"

    @property
    def error_type(self) -> type[EngineError]:
        is_files = self.code in (Code.DAMAGED, Code.UNSUPPORTED, Code.PATTERN, Code.TEMPLATE_INVALID)
        return RefusedFileError if is_files else EngineError


def find_refusal(text: str, *codes: Code) -> Refusal | None:
    """The first one, of these codes if any are given. Its cause is one printable line."""
    wanted = {code.value: code for code in codes or Code}
    for name, said in _REFUSAL.findall(text):
        if code := wanted.get(name):
            # Jinja quotes the source over several lines, and says last what is wrong.
            cause = said.strip()[:_LONGEST_CAUSE] if code in LOADING else " ".join(said.split())
            shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in cause[-_LONGEST_CAUSE:])
            return Refusal(code, shown)
    return None
