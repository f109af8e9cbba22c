"""Compares the engine's token ids with those of the checkpoint's own tokenizer.json."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tritforge.convert.vocabulary.records import IMAGE_TOKEN, MAX_TOKENIZER_BYTES
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.formats.jsonfile import read_json
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime.traits import embeds
from tritforge.verify.chat_check import check_chat
from tritforge.verify.engine_vocabulary import engine_ids

# Each holds something that tokenizers disagree on.
PROBES = (
    "",
    "Hello, world! It's 9:41 and they'LL pay $1234567.89 (or 3\xbd%).",
    "\nThis is a sentence.\n\n### Sentence\n",
    "Once upon a time  there",
    " in 2000 .",
    "  two spaces,\ttabs\t\t\r\n \r\n\n\n         and a trailing one ",
    "camelCase HTTPServer iPhone \u01c5ungla snake_case o'Brien's",
    'def f(x):\n    return {"k": x[1:] ** 2}  # a/b//c\n\t}); <br/>&&~`|`',
    "\xa3 \xe9 e\u0301 \u65e5\u672c \U0001f642 \U0001f469\u200d\U0001f4bb \ufb01\xa0\u3000\u2581x",
    "\u041f\u0440\u0438\u0432\u0435\u0442 \u0645\u0631\u062d\u0628\u0627 \u0663\u0664 "
    "\u0939\u093f\u0902\u0926\u0940 \ud55c\uae00 \u0e44\u0e17\u0e22 \u4e00\u3002\u201cq\u201d\u2014\u2026",
    "a" * 300 + " " * 70 + "0" * 20 + "=" * 90 + "\n" * 9,
)
MAX_ADDED_PROBES = 64


class Difference(NamedTuple):
    text: str
    expected: list[int]
    actual: list[int]


class ReferenceUnavailableError(ModelError):
    """There is nothing to compare with. That says nothing against the converted model."""


def check_tokens(home: Home, gguf_path: Path, tokenizer_folder: Path | None, reporter: Reporter) -> bool:
    """Set-up's check. Raise if the file cannot be used; warn, and return False, where it may be wrong."""
    # First, since it also shows that the tokenizer loads, whether or not there is anything to compare with.
    if embeds(read_header(gguf_path)):  # which never chats, whatever template its backbone left
        chat_agrees = bool(engine_ids(gguf_path, home.bin, ["a"]))
    else:
        chat_agrees = check_chat(home, gguf_path, tokenizer_folder, reporter)
    if tokenizer_folder is None or not has_reference(tokenizer_folder):
        return chat_agrees
    try:
        with reporter.step("Checking token ids against the checkpoint's tokenizer"):
            differences = compare_tokenizers(tokenizer_folder, gguf_path, home.bin)
    except ReferenceUnavailableError as error:
        reporter.warn(str(error))
        return False
    for text, expected, actual in differences[:3]:
        reporter.warn(f"token ids differ for {text!r}: the checkpoint gives {expected}, the engine {actual}")
    return chat_agrees and not differences


def has_reference(tokenizer_folder: Path) -> bool:
    return _tokenizer_json(tokenizer_folder) is not None


def compare_tokenizers(
    tokenizer_folder: Path, gguf_path: Path, bin_dir: Path, texts: Sequence[str] | None = None
) -> list[Difference]:
    """The texts on which the two differ; by default a short list that includes the added tokens."""
    path = _tokenizer_json(tokenizer_folder)
    if path is None:
        raise ReferenceUnavailableError(
            f"{tokenizer_folder} has no tokenizer.json to compare token ids with",
            remedy="copy the model's own there",
        )
    try:
        encode, added = load_reference(path)
        texts = _probes([token for token in added if token != IMAGE_TOKEN]) if texts is None else texts
        expected = [encode(text) for text in texts]
    except ModelError:
        raise
    except Exception as error:  # the package raises nothing more specific
        reason = " ".join(str(error).split())[:200]
        raise ReferenceUnavailableError(
            f"the tokenizers package cannot run {path} ({reason}), so token ids were not compared",
            remedy="update it with `pip install -U tokenizers`",
        ) from error
    actual, keys = engine_ids(gguf_path, bin_dir, texts), read_header(gguf_path).metadata
    ending = [keys.get("tokenizer.ggml.eos_token_id", -1)] if keys.get("tokenizer.ggml.add_eos_token") else []
    rows = map(Difference, texts, [ids + ending for ids in expected], actual)
    return [row for row in rows if row.expected != row.actual]


def load_reference(path: Path) -> tuple[Callable[[str], list[int]], list[str]]:
    """A function from a prompt to its ids, and the texts of the added tokens.

    As in the engine, a BOS is not doubled, and whatever the post-processor appends is left off.
    """
    from tokenizers import Tokenizer

    source = read_json(path, MAX_TOKENIZER_BYTES) | {"truncation": None, "padding": None}
    compiles = hasattr(Tokenizer, "compile")  # since version 1.0
    tokenizer: Any = Tokenizer.from_str(json.dumps(_without_late_digits(source) if compiles else source))
    if compiles:
        tokenizer = tokenizer.compile()

    def bare(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    framed, letter = list(tokenizer.encode("a").ids), bare("a")
    prefix = framed[: framed.index(letter[0])] if letter else framed[:1]

    def encode(text: str) -> list[int]:
        ids = bare(text)
        return ids if ids[: len(prefix)] == prefix else prefix + ids

    return encode, [token["content"] for token in source.get("added_tokens") or ()]


def _tokenizer_json(folder: Path) -> Path | None:
    return next((path for path in sorted(folder.glob("*")) if path.name.lower() == "tokenizer.json"), None)


def _without_late_digits(source: dict[str, Any]) -> dict[str, Any]:
    """An equivalent of Falcon3's pipeline, whose Digits after ByteLevel tokenizers 1.0 refuses to load.

    Isolating every digit as the last step is the same as having no merge that holds one.
    """
    match source:
        case {
            "pre_tokenizer": {
                "pretokenizers": [*early, {"type": "Digits", "individual_digits": True}],
            },
            "model": model,
        } if any(step["type"] == "ByteLevel" for step in early) and not model.get("ignore_merges"):
            merges = [merge for merge in model["merges"] if not any(map(str.isnumeric, "".join(merge)))]
            steps = {"type": "Sequence", "pretokenizers": early}
            return source | {"pre_tokenizer": steps, "model": model | {"merges": merges}}
    return source


def _probes(added: list[str]) -> list[str]:
    # Long lists are mostly numbered spares, with the tokens that matter at either end.
    half = MAX_ADDED_PROBES // 2
    chosen = dict.fromkeys(added[:half] + added[-half:])
    return [*PROBES, *(f"{token}a{token}b {token} c\n{token}{token}\n" for token in chosen)]
