"""Reads tokenizer.json, in formats 1.0 and 2.0."""

import re
from pathlib import Path

from tritforge.convert.vocabulary.added import add_tokens, read_added_token
from tritforge.convert.vocabulary.records import (
    BYTE_TOKEN,
    MAX_TOKENIZER_BYTES,
    Option,
    Token,
    TokenType,
    Vocabulary,
    damaged,
    unsupported,
)
from tritforge.convert.vocabulary.stages import read_stages
from tritforge.formats.json_section import Section

# Anything but the 256 characters that stand for bytes in a byte-level vocabulary.
_NOT_A_BYTE = re.compile("[^!-~\xa1-\xac\xae-\u0143]")
_DECODERS = ("ByteLevel", "ByteFallback", "Fuse", "Metaspace", "Replace", "Strip")


def read_tokenizer_json(path: Path, rows: int) -> Vocabulary:
    top = Section.read(path, MAX_TOKENIZER_BYTES)
    model = top.section("model")
    _refuse_unsupported(top, model)
    vocabulary = Vocabulary(path, rows, {}, options=_options(model))
    vocabulary.normalizers, vocabulary.pre_tokenizers = read_stages(top)
    _read_model(model, vocabulary)
    entries = top.sections("added_tokens")
    add_tokens(vocabulary, (read_added_token(entry, entry.get("id", int)) for entry in entries))
    frames = [_frame(step) for step in top.steps("post_processor", "processors")]
    prefix = [index for before, _ in frames for index in before]
    vocabulary.appended = [index for _, after in frames for index in after]
    if len(prefix) > 1:
        raise unsupported(path, "a post-processor that puts more than one token before the text")
    if prefix:
        if type(prefix[0]) is not int or prefix[0] not in vocabulary.tokens:
            raise damaged(path, "its post-processor adds a token that does not exist")
        vocabulary.bos, vocabulary.add_bos = prefix[0], True
    return vocabulary


def _refuse_unsupported(top: Section, model: Section) -> None:
    if (version := top.get("version", str, "1.0")) not in ("1.0", "2.0"):
        raise unsupported(top.path, f"format {version[:40]!r}")
    # Early files leave the type out.
    if (kind := model.get("type", str, "BPE" if model.has("merges") else None)) != "BPE":
        raise unsupported(top.path, f"the model {kind[:40]!r}")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.values.get(key):
            raise unsupported(top.path, f"the BPE setting {key}")
    for step in top.steps("decoder", "decoders"):
        if (kind := step.get("type", str)) not in _DECODERS:
            raise unsupported(top.path, f"the decoder {kind[:40]!r}")


def _options(model: Section) -> set[Option]:
    keys: dict[str, Option] = {
        "ignore_merges": "ignore_merges",
        "byte_fallback": "byte_fallback",
        "fuse_unk": "fuse_unknown",
    }
    return {option for key, option in keys.items() if model.get(key, bool, False)}


def _read_model(model: Section, vocabulary: Vocabulary) -> None:
    ids = model.get("vocab", dict)
    if not all(type(index) is int for index in ids.values()) or len(set(ids.values())) < len(ids):
        raise model.wrong("vocab", "a distinct whole number for each token")
    vocabulary.merges = _merges(model, ids)

    # Only stock llama.cpp reads the scores: it merges SentencePiece tokens by them.
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(vocabulary.merges)))}
    byte_level, byte_fallback = vocabulary.byte_level, "byte_fallback" in vocabulary.options
    for text, index in ids.items():
        kind = TokenType.NORMAL
        if byte_fallback and BYTE_TOKEN.fullmatch(text):
            kind = TokenType.BYTE
        elif byte_level and _NOT_A_BYTE.search(text):
            kind = TokenType.USER_DEFINED
        vocabulary.tokens[index] = Token(text, kind, -float(ranks.get(text, len(vocabulary.merges))))

    if (unknown := model.get("unk_token", str, "")) in ids:
        vocabulary.unknown = ids[unknown]
        vocabulary.options.add("emit_unknown")


def _merges(model: Section, ids: dict[str, int]) -> list[tuple[str, str]]:
    merges = []
    for entry in model.get("merges", list):
        match entry.split(" ") if isinstance(entry, str) else entry:
            case [str(left), str(right)] if left in ids and right in ids and left + right in ids:
                if " " in left + right:
                    raise unsupported(model.path, "a merge that holds a plain space")
                merges.append((left, right))
            case _:
                raise damaged(model.path, f"merge {len(merges)} does not join two tokens into a third")
    # Of two equal merges the later one counts.
    return list(dict.fromkeys(reversed(merges)))[::-1]


def _frame(step: Section) -> tuple[list[object], list[object]]:
    """The ids that a post-processor puts before and after the text."""
    kind = step.get("type", str)
    if kind == "ByteLevel":
        return [], []
    if kind in ("BertProcessing", "RobertaProcessing"):
        return step.get("cls", list)[1:], step.get("sep", list, [])[1:]
    if kind != "TemplateProcessing":
        raise unsupported(step.path, f"the post-processor {kind[:40]!r}")
    before: list[object] = []
    after: list[object] = []
    ids = before
    for piece in step.sections("single"):
        if piece.has("Sequence") or piece.has("seq"):
            ids = after
            continue
        if piece.has("SpecialToken"):
            piece = step.section("special_tokens").section(piece.section("SpecialToken").get("id", str))
        ids += piece.get("ids", list)
    return before, after
