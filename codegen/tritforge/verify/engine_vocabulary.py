"""Token ids from the engine's library.

It is loaded in a child process, which is this module run as a program: it may crash on a damaged file, and
a library that has been loaded cannot be replaced by the next build.
"""

import ctypes
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from tritforge.errors import BuildError, ModelError
from tritforge.host import advice
from tritforge.host.commands import ending, raise_if_blocked
from tritforge.host.paths import LIBRARY_SUFFIX
from tritforge.runtime.refusals import Code, find_refusal

_TIMEOUT_SECONDS = 300
_FRESH_FILE = "delete that file, and download or set up the model again"


def engine_ids(gguf_path: Path, bin_dir: Path, texts: Sequence[str]) -> list[list[int]]:
    """How the engine tokenizes each text as a prompt."""
    paths = [str(find_library(bin_dir)), str(gguf_path.absolute())]
    try:
        child = subprocess.run(
            [sys.executable, "-m", "tritforge.verify.engine_vocabulary", *paths],
            input=json.dumps(list(texts)),
            # Python imports from the working directory, which must not be a model's folder.
            cwd=Path(__file__).parents[2],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise ModelError(f"the engine hangs on the tokenizer of {gguf_path}", remedy=_FRESH_FILE) from error
    if child.returncode:
        raise_if_blocked(child.returncode, paths[0])
        raise _load_failure(gguf_path, child.returncode, child.stderr)
    ids: list[list[int]] = json.loads(child.stdout)
    return ids


def _load_failure(gguf_path: Path, status: int, log: str) -> ModelError:
    cause = f"the engine cannot load the header or tokenizer of {gguf_path} ({ending(status)})"
    detail = "\n".join(log.splitlines()[-4:])
    if not (refusal := find_refusal(log)):
        return ModelError(cause, detail, remedy=_FRESH_FILE)
    remedy = _FRESH_FILE if refusal.code is Code.DAMAGED else refusal.remedy(None)
    return ModelError(f"{cause}: {refusal.cause}", detail, remedy=remedy)


def find_library(bin_dir: Path) -> Path:
    library = bin_dir.absolute() / f"libllama{LIBRARY_SUFFIX}"
    if not library.is_file():
        raise BuildError(f"{library} is missing", remedy=f"run {advice.command('build')}")
    return library


class EngineVocabulary:
    """A GGUF file's vocabulary, loaded into this process without the weights."""

    def __init__(self, library: Path, gguf_path: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.tritforge_load_vocabulary.restype = ctypes.c_void_p
        self.library.llama_model_get_vocab.restype = ctypes.c_void_p
        model = self.library.tritforge_load_vocabulary(os.fsencode(gguf_path))
        if not model:
            raise ModelError(f"the engine cannot load {gguf_path}", remedy=_FRESH_FILE)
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


def _answer_parent(library: str, gguf_path: str) -> None:
    texts = json.load(sys.stdin)
    try:
        vocabulary = EngineVocabulary(Path(library), Path(gguf_path))
    except ModelError:
        raise SystemExit(1) from None  # the library has given its reason
    except OSError as error:
        traceback.print_exc()
        raise SystemExit(getattr(error, "winerror", None) or 1) from None  # why Windows did not load it
    json.dump([vocabulary.tokenize(text.encode()) for text in texts], sys.stdout)


if __name__ == "__main__":
    _answer_parent(*sys.argv[1:])
