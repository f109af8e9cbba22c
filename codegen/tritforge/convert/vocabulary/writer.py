"""A vocabulary as GGUF metadata: llama.cpp's own keys, then the exact pipeline under ours."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tritforge.convert.vocabulary.chat_templates import DEFAULT
from tritforge.convert.vocabulary.records import Token, TokenType, Vocabulary
from tritforge.convert.vocabulary.stages import DIGIT, PUNCTUATION

if TYPE_CHECKING:
    from gguf import GGUFWriter

FORMAT_VERSION = 1

# llama.cpp refuses a byte-level vocabulary without merges. This one can never apply.
_NO_MERGES = ["[NO MERGES]"]


def write_vocabulary(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    _write_tokens(writer, vocabulary)
    _write_roles(writer, vocabulary)
    _write_templates(writer, vocabulary.chat_templates)
    _write_pipeline(writer, vocabulary)


def _write_tokens(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    rows = _padded(vocabulary)
    merges = [f"{left} {right}" for left, right in vocabulary.merges]
    writer.add_token_list([token.text for token in rows])
    writer.add_token_types([int(token.type) for token in rows])
    if vocabulary.byte_level:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(nearest_upstream_name(vocabulary))
        writer.add_token_merges(merges or _NO_MERGES)
    else:
        writer.add_tokenizer_model("llama")
        writer.add_tokenizer_pre("default")
        writer.add_token_merges(merges)
        writer.add_token_scores([token.score for token in rows])
    names = {stage.name for stage in vocabulary.stages}
    writer.add_add_space_prefix(not vocabulary.byte_level and bool(names & {"prepend", "ensure_prefix"}))
    writer.add_bool("tokenizer.ggml.clean_spaces", False)
    if "nfc" in names:
        writer.add_bool("tokenizer.ggml.normalizer.nfc", True)
    # A stop token is never shown, so even a padding row may be one.
    barred = set(range(vocabulary.rows)) - vocabulary.tokens.keys() - set(vocabulary.stops)
    writer.add_array("tokenizer.ggml.suppress_tokens", sorted(barred))


def _padded(vocabulary: Vocabulary) -> list[Token]:
    taken = vocabulary.ids()

    def filler(index: int) -> Token:
        text = f"[PAD{index}]"
        while text in taken:
            text += "_"
        return Token(text, TokenType.UNUSED)

    return [vocabulary.tokens.get(index) or filler(index) for index in range(vocabulary.rows)]


def _write_roles(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    roles = {
        "bos": vocabulary.bos,
        "eos": vocabulary.eos,
        "unknown": vocabulary.unknown,
        "padding": vocabulary.pad,
    }
    # Stock llama.cpp has room for two more stop tokens.
    roles |= zip(
        ("eot", "eom"), (index for index in vocabulary.stops if index != vocabulary.eos), strict=False
    )
    for role, index in roles.items():
        if index is not None:
            writer.add_uint32(f"tokenizer.ggml.{role}_token_id", index)
    writer.add_add_bos_token(vocabulary.add_bos)
    writer.add_add_eos_token(vocabulary.add_eos)


def _write_templates(writer: GGUFWriter, templates: dict[str, str]) -> None:
    # The package's own function lists the names in an order that changes from run to run.
    for name, text in templates.items():
        writer.add_string("tokenizer.chat_template" + ("" if name == DEFAULT else f".{name}"), text)
    writer.add_array("tokenizer.chat_templates", sorted(templates.keys() - {DEFAULT}))


def _write_pipeline(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    writer.add_uint32("tokenizer.tritforge.version", FORMAT_VERSION)
    arrays: dict[str, list[str] | list[int]] = {
        "normalizers": [part for stage in vocabulary.normalizers for part in stage],
        "pre_tokenizers": [part for stage in vocabulary.pre_tokenizers for part in stage],
        "options": [str(option) for option in sorted(vocabulary.options)],
        "added_ids": list(vocabulary.added),
        "added_flags": [int(flags) for flags in vocabulary.added.values()],
        "stop_ids": vocabulary.stops,
    }
    for name, values in arrays.items():
        writer.add_array(f"tokenizer.tritforge.{name}", values)


def nearest_upstream_name(vocabulary: Vocabulary) -> str:
    """The built-in split that comes closest, for runtimes that do not read our keys. Ours never uses it."""
    patterns = [stage.first for stage in vocabulary.pre_tokenizers if stage.name.startswith("split")]
    features = (
        (PUNCTUATION, "falcon"),
        (r"[\p{P}", "falcon"),
        (r"\p{Lu}", "gpt-4o" if any("{1,3}" in pattern for pattern in patterns) else "tekken"),
        ("{1,3}", "llama-bpe" if "ignore_merges" in vocabulary.options else "dbrx"),
        (r"[^\r\n", "qwen2"),
        (DIGIT, "smollm"),
    )
    return next((name for sign, name in features if any(sign in pattern for pattern in patterns)), "gpt-2")
