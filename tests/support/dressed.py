"""The bundled model with Qwen3.5's chat template, which thinks and writes a call's arguments between tags.

The model never saw that template, so a test puts the words in its mouth.
"""

import tarfile
from functools import cache

from gguf_samples import metadata, republish
from side_builds import pinned_archive

MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
_USER_DEFINED = 4


@cache
def qwen35_template():
    with tarfile.open(pinned_archive()) as files:
        member = next(each for each in files if each.name.endswith("models/templates/Qwen3.5-4B.jinja"))
        return files.extractfile(member).read().decode()


def dress(bundled_gguf, path, context=65536, template=None):
    values = metadata(bundled_gguf)
    tokens, types = values["tokenizer.ggml.tokens"], values["tokenizer.ggml.token_type"]
    spare = range(len(tokens) - len(MARKERS), len(tokens))  # the tokenizer does not use these
    for at, marker in zip(spare, MARKERS, strict=True):
        tokens[at], types[at] = marker, _USER_DEFINED
    changes = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    changes["tokenizer.ggml.suppress_tokens"] = None  # which lists the spare ones
    changes |= {"tokenizer.chat_template": template or qwen35_template(), "llama.context_length": context}
    return republish(bundled_gguf, path, changes=changes)


def call_text(name, **arguments):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"
