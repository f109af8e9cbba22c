"""One request for text, whichever way it came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tritforge.requests.schemas import Schema
from tritforge.requests.tools import Tools
from tritforge.runtime.engine import Json
from tritforge.runtime.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class Request:
    """None leaves a setting to the run."""

    messages: Sequence[Json] | None = None  # in OpenAI's form; without them, `prompt` is continued
    prompt: object = None  # a text, token ids, or a list of either
    sampling: Sampling = field(default_factory=Sampling)
    max_tokens: int | None = None
    stop: Sequence[str] = ()
    think: bool | None = None
    effort: str | None = None
    think_budget: int | None = None  # in tokens
    tools: Tools | None = None
    schema: Schema | None = None
    choices: Sequence[str] = ()
    shared: Sequence[str] = ()  # texts in the messages, after each of which another request may differ
    rest_is_used_once: bool = False  # so what follows the last of them is not worth keeping
    extra: Mapping[str, object] = field(default_factory=dict)  # for llama-server, as they are

    @property
    def has_fixed_form(self) -> bool:
        return self.schema is not None or bool(self.choices)
