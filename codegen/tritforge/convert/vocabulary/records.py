"""What every tokenizer reader gives to the writer. The names and numbers here are stored in files."""

import re
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import Literal, NamedTuple

from tritforge.errors import ModelError
from tritforge.formats.json_section import is_storable

# The largest published tokenizer.json is about 35 MB, and the longest tokens have a few hundred characters.
MAX_TOKENIZER_BYTES = 128 << 20
MAX_TOKEN_LENGTH = 4096
MAX_SETTINGS_BYTES = 16 << 20

OTHER_TOKENIZER = "choose a model with another tokenizer (docs/tokenizers.md lists what can be run)"

SPACE_MARK = "\u2581"  # SentencePiece's visible space
IMAGE_TOKEN = "<image_soft_token>"  # Gemma's, for which its text models have no row
BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")

Option = Literal["ignore_merges", "rank_by_score", "byte_fallback", "emit_unknown", "fuse_unknown"]


class TokenType(IntEnum):
    """The numbers are shared by GGUF and SentencePiece."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Added(IntFlag):
    """How an added token is matched. The first five are the switches of tokenizer.json."""

    SPECIAL = 1
    LSTRIP = 2
    RSTRIP = 4
    SINGLE_WORD = 8
    NORMALIZED = 16
    OUTSIDE_MODEL = 32  # byte-pair encoding cannot produce it


class Token(NamedTuple):
    text: str
    type: TokenType = TokenType.NORMAL
    score: float = 0.0


class Stage(NamedTuple):
    """One of the few operations that all supported normalizers and pre-tokenizers reduce to."""

    name: Literal["split", "split_inverted", "replace", "prepend", "ensure_prefix", "nfc", "byte_level"]
    first: str = ""
    second: str = ""


BYTE_LEVEL = Stage("byte_level")


@dataclass
class Vocabulary:
    source: Path
    rows: int  # of the embedding; those without a token are padding
    tokens: dict[int, Token]
    merges: list[tuple[str, str]] = field(default_factory=list)
    added: dict[int, Added] = field(default_factory=dict)
    normalizers: list[Stage] = field(default_factory=list)
    pre_tokenizers: list[Stage] = field(default_factory=list)
    options: set[Option] = field(default_factory=set)
    unknown: int | None = None
    bos: int | None = None
    eos: int | None = None
    pad: int | None = None
    add_bos: bool = False
    add_eos: bool = False
    appended: list[object] = field(default_factory=list)  # what a post-processor puts after the text
    stops: list[int] = field(default_factory=list)
    chat_templates: dict[str, str] = field(default_factory=dict)  # by name, as they are stored

    @property
    def stages(self) -> list[Stage]:
        return self.normalizers + self.pre_tokenizers

    @property
    def byte_level(self) -> bool:
        return BYTE_LEVEL in self.stages

    def ids(self) -> dict[str, int]:
        return {token.text: index for index, token in self.tokens.items()}

    def validate(self) -> None:
        """Refuse what would not fit the model, or what llama.cpp would abort on."""
        count = max(self.tokens, default=-1) + 1
        if count > self.rows:
            raise ModelError(
                f"{self.source} has {count} tokens but the model has only {self.rows} embedding rows",
                remedy="use the tokenizer that the model was trained with",
            )
        if not count or min(self.tokens) < 0:
            raise damaged(self.source, "it has no tokens, or a negative id")
        ids = self.ids()
        for index, (text, _, _) in self.tokens.items():
            if ids[text] != index:
                raise damaged(self.source, f"tokens {index} and {ids[text]} are both {text[:40]!r}")
            if not 0 < len(text) <= MAX_TOKEN_LENGTH or not is_storable(text):
                raise damaged(
                    self.source,
                    f"token {index} is empty, over {MAX_TOKEN_LENGTH} long, or has a NUL or surrogate",
                )


def damaged(path: Path, fault: str) -> ModelError:
    return ModelError(f"{path} is damaged: {fault}", remedy="download or export the model again")


def unsupported(path: Path, feature: str) -> ModelError:
    return ModelError(f"{path} uses {feature}, which tritforge cannot run exactly", remedy=OTHER_TOKENIZER)
