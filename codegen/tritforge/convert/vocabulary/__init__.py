"""A checkpoint's tokenizer, stop tokens and chat template, as GGUF metadata. See docs/tokenizers.md."""

from tritforge.convert.vocabulary.folder import read_vocabulary
from tritforge.convert.vocabulary.llama2c import read_llama2c_vocabulary
from tritforge.convert.vocabulary.records import Vocabulary
from tritforge.convert.vocabulary.writer import write_vocabulary

__all__ = ["Vocabulary", "read_llama2c_vocabulary", "read_vocabulary", "write_vocabulary"]
