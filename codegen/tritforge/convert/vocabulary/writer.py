"""A vocabulary as GGUF metadata."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tritforge.convert.vocabulary.records import TokenType, Vocabulary

if TYPE_CHECKING:
    from gguf import GGUFWriter


def write_vocabulary(writer: GGUFWriter, vocabulary: Vocabulary) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.upstream_pre)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types([int(kind) for kind in vocabulary.types])
    writer.add_token_merges(vocabulary.merges)
    if vocabulary.bos is not None:
        writer.add_bos_token_id(vocabulary.bos)
    writer.add_add_bos_token(vocabulary.add_bos)
    writer.add_bool("tokenizer.ggml.clean_spaces", False)
    for name, stop in zip(("eos", "eot", "eom"), vocabulary.stops, strict=False):
        writer.add_uint32(f"tokenizer.ggml.{name}_token_id", stop)
    padding = [index for index, kind in enumerate(vocabulary.types) if kind is TokenType.UNUSED]
    writer.add_array("tokenizer.ggml.suppress_tokens", padding)
    if vocabulary.chat_template:
        writer.add_chat_template(vocabulary.chat_template)
