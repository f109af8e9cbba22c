"""The special tokens that transformers gives a chat template as variables. llama.cpp gives only two."""

import re
from collections.abc import Mapping

from tritforge.formats.json_section import Section, is_storable

Variables = dict[str, str | list[str]]

_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r"}


def read_variables(config: Section, older_map: Section) -> Variables:
    """From tokenizer_config.json and special_tokens_map.json."""
    settings = config.values if "added_tokens_decoder" in config.values else config.values | older_map.values
    named = {key: value for key, value in settings.items() if key.endswith("_token")}
    extra = settings.get("extra_special_tokens")
    for group in (settings.get("model_specific_special_tokens"), extra):
        named |= group if isinstance(group, dict) else {}
    variables: Variables = {name: text for name, entry in named.items() if (text := token_text(entry))}
    # Version 5 renamed this list and no longer passes it, but templates that were written for 4 may read it.
    listed = settings.get("additional_special_tokens") or extra
    if isinstance(listed, list) and listed:
        variables["additional_special_tokens"] = [token_text(entry) for entry in listed]
    return variables


def token_text(entry: object) -> str:
    """A token is written as its text or as an object. Anything else, such as a switch, gives no text."""
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) and is_storable(text) else ""


def with_variables(template: str, variables: Mapping[str, str | list[str]]) -> str:
    """Sets them at the top. Jinja drops the line feed after a statement, so no text is added."""
    return (
        "".join(f"{{% set {name} = {_literal(value)} %}}\n" for name, value in variables.items()) + template
    )


def _literal(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return '"' + re.sub(r'[\\"\n\r]', lambda found: _ESCAPES[found[0]], value) + '"'
