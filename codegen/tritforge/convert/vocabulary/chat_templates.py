"""Finding a folder's chat templates, in transformers' order of precedence."""

import re
from pathlib import Path
from typing import NamedTuple

from tritforge.checkpoint.names import list_files, named_templates
from tritforge.convert.vocabulary.records import MAX_SETTINGS_BYTES, damaged
from tritforge.errors import ModelError
from tritforge.formats.json_section import Section, is_storable
from tritforge.formats.jsonfile import read_text

DEFAULT, TOOL_USE = "default", "tool_use"
MAX_TEMPLATE_BYTES = 1 << 20
MAX_TEMPLATES = 32

_KEY = "chat_template"


class Template(NamedTuple):
    text: str
    path: Path
    key: str = ""  # where the file is JSON

    def __str__(self) -> str:
        return f"{self.key} in {self.path}" if self.key else f"the chat template {self.path}"

    @property
    def removal(self) -> str:
        return f"{f'remove {_KEY} from that file' if self.key else 'delete that file'} to go without it"

    def refusal(self, fault: str, detail: str = "") -> ModelError:
        return ModelError(
            f"{self} {fault}", detail, remedy=f"download it again or correct it, or {self.removal}"
        )


def find_templates(folder: Path, config: Section) -> dict[str, Template]:
    """By the names that GGUF gives them. `config` is tokenizer_config.json."""
    files = list_files(folder)
    paths = {DEFAULT: files["chat_template.jinja"]} if "chat_template.jinja" in files else {}
    found = {name: _from_file(path) for name, path in (paths | named_templates(folder)).items()}
    # Template files replace all that the settings hold. Without a default there could be no chat, though.
    if DEFAULT not in found:
        listed = _from_json(config)
        # Only transformers' processors read this file, so it yields to what its tokenizers read.
        if DEFAULT not in listed and "chat_template.json" in files:
            listed = _from_json(Section.read(files["chat_template.json"], MAX_SETTINGS_BYTES)) | listed
        found = listed | found
    if len(found) > MAX_TEMPLATES:
        raise ModelError(
            f"{folder} has more than {MAX_TEMPLATES} chat templates",
            remedy="remove those that you do not use",
        )

    templates: dict[str, Template] = {}
    for name, template in found.items():
        stored = re.sub("[^0-9A-Za-z]", "_", name) or "_"
        if stored in templates:
            raise ModelError(
                f"{template} and {templates[stored]} would both be named {stored}",
                remedy="rename one of them",
            )
        templates[stored] = template
    return templates


def _from_file(path: Path) -> Template:
    text = read_text(path, MAX_TEMPLATE_BYTES)
    if not is_storable(text):
        raise damaged(path, "it holds a NUL character")
    return Template(text, path)


def _from_json(settings: Section) -> dict[str, Template]:
    match settings.values.get(_KEY):
        case None | "":  # as base models have it
            return {}
        case list():
            texts = {entry.get("name", str): entry.get("template", str) for entry in settings.sections(_KEY)}
        case dict() as named:
            texts = {name: settings.section(_KEY).get(name, str) for name in named}
        case _:
            return {DEFAULT: Template(settings.get(_KEY, str), settings.path, _KEY)}
    return {name: Template(text, settings.path, f"{_KEY} {name[:40]!r}") for name, text in texts.items()}
