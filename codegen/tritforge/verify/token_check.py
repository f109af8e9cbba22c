"""Compares the engine's token ids with those of the checkpoint's own tokenizer.json.

The engine's library is loaded in a child process, which is this module run as a program: it may crash on
a damaged file, and a library that has been loaded cannot be replaced by the next build.
"""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tritforge.errors import BuildError, ModelError
from tritforge.host.commands import ending
from tritforge.host.paths import LIBRARY_SUFFIX, Home
from tritforge.host.progress import Reporter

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
_TIMEOUT_SECONDS = 300


class Difference(NamedTuple):
    text: str
    expected: list[int]
    actual: list[int]


class ReferenceUnavailableError(ModelError):
    """There is nothing to compare with. That says nothing against the converted model."""


def check_tokens(home: Home, gguf_path: Path, tokenizer_folder: Path | None, reporter: Reporter) -> bool:
    """Set-up's check. Raise if the file cannot be used; warn, and return False, where it may be wrong."""
    if tokenizer_folder is None or not has_reference(tokenizer_folder):
        engine_ids(gguf_path, home.bin, ["a"])  # nothing to compare with, but it must load
        return True
    try:
        with reporter.step("Checking token ids against the checkpoint's tokenizer"):
            differences = compare_tokenizers(tokenizer_folder, gguf_path, home.bin)
    except ReferenceUnavailableError as error:
        reporter.warn(str(error))
        return False
    for text, expected, actual in differences[:3]:
        reporter.warn(f"token ids differ for {text!r}: the checkpoint gives {expected}, the engine {actual}")
    return not differences


def has_reference(tokenizer_folder: Path) -> bool:
    return _tokenizer_json(tokenizer_folder) is not None


def compare_tokenizers(
    tokenizer_folder: Path, gguf_path: Path, bin_dir: Path, texts: Sequence[str] | None = None
) -> list[Difference]:
    """The texts on which the two differ; by default a short list that includes the added tokens."""
    path = _tokenizer_json(tokenizer_folder)
    if path is None:
        raise ReferenceUnavailableError(f"{tokenizer_folder} has no tokenizer.json to compare token ids with")
    try:
        encode, added = load_reference(path)
        texts = _probes(added) if texts is None else texts
        expected = [encode(text) for text in texts]
    except ModelError:
        raise
    except Exception as error:  # the package raises nothing more specific
        reason = " ".join(str(error).split())[:200]
        raise ReferenceUnavailableError(
            f"the tokenizers package cannot run {path} ({reason}), so token ids were not compared",
            remedy="update it",
        ) from error
    rows = map(Difference, texts, expected, engine_ids(gguf_path, bin_dir, texts))
    return [row for row in rows if row.expected != row.actual]


def load_reference(path: Path) -> tuple[Callable[[str], list[int]], list[str]]:
    """A function from a prompt to its ids, and the texts of the added tokens.

    As in the engine, a BOS is not doubled, and whatever the post-processor appends is left off.
    """
    from tokenizers import Tokenizer

    from tritforge.convert.vocabulary.records import MAX_TOKENIZER_BYTES
    from tritforge.formats.jsonfile import read_json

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


def engine_ids(gguf_path: Path, bin_dir: Path, texts: Sequence[str]) -> list[list[int]]:
    """How the engine tokenizes each text as a prompt."""
    paths = [str(find_library(bin_dir)), str(gguf_path.absolute())]
    try:
        child = subprocess.run(
            [sys.executable, "-m", "tritforge.verify.token_check", *paths],
            input=json.dumps(list(texts)),
            # Python imports from the working directory, which must not be a model's folder.
            cwd=Path(__file__).parents[2],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ModelError(
            f"the engine hangs on the tokenizer of {gguf_path}", remedy="convert the model again"
        ) from error
    if child.returncode:
        raise ModelError(
            f"the engine cannot load the header or tokenizer of {gguf_path} ({ending(child.returncode)})",
            "\n".join(child.stderr.splitlines()[-4:]),
            remedy="convert the model again",
        )
    ids: list[list[int]] = json.loads(child.stdout)
    return ids


def find_library(bin_dir: Path) -> Path:
    library = bin_dir.absolute() / f"libllama{LIBRARY_SUFFIX}"
    if not library.is_file():
        raise BuildError(f"{library} is missing", remedy="run `tritforge build`")
    return library


class EngineVocabulary:
    """A GGUF file's vocabulary, loaded into this process without the weights."""

    def __init__(self, library: Path, gguf_path: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.tritforge_load_vocabulary.restype = ctypes.c_void_p
        self.library.llama_model_get_vocab.restype = ctypes.c_void_p
        model = self.library.tritforge_load_vocabulary(os.fsencode(gguf_path))
        if not model:
            raise ModelError(f"the engine cannot load {gguf_path}")
        self.handle = ctypes.c_void_p(self.library.llama_model_get_vocab(ctypes.c_void_p(model)))

    def tokenize(self, data: bytes, *, add_special: bool = True, parse_special: bool = True) -> list[int]:
        room = len(data) + 2
        while True:
            ids = (ctypes.c_int32 * room)()
            count = self.library.llama_tokenize(
                self.handle, data, len(data), ids, room, add_special, parse_special
            )
            if count >= 0:
                return ids[:count]
            room = -count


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


def _answer_parent(library: str, gguf_path: str) -> None:
    texts = json.load(sys.stdin)
    try:
        vocabulary = EngineVocabulary(Path(library), Path(gguf_path))
    except ModelError:
        raise SystemExit(1) from None  # the library has given its reason
    json.dump([vocabulary.tokenize(text.encode()) for text in texts], sys.stdout)


if __name__ == "__main__":
    _answer_parent(*sys.argv[1:])
