"""The tokenizer of a Hugging Face folder, with what the files around it say of special tokens and chat."""

from functools import partial
from pathlib import Path
from typing import Literal

from tritforge.checkpoint.names import list_files
from tritforge.convert.vocabulary.added import AddedToken, add_tokens, read_added_token
from tritforge.convert.vocabulary.chat_templates import Template, find_templates
from tritforge.convert.vocabulary.records import (
    IMAGE_TOKEN,
    MAX_SETTINGS_BYTES,
    Added,
    Vocabulary,
    damaged,
    unsupported,
)
from tritforge.convert.vocabulary.sentencepiece import read_sentencepiece
from tritforge.convert.vocabulary.template_trial import check_template
from tritforge.convert.vocabulary.template_variables import (
    Variables,
    read_variables,
    token_text,
    with_variables,
)
from tritforge.convert.vocabulary.tokenizer_json import read_tokenizer_json
from tritforge.errors import ModelError
from tritforge.formats.json_section import Section

_ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_ENDS_OF_TEXT = ("<|endoftext|>", "<eos>")  # Qwen's and Gemma's


def read_vocabulary(folder: Path, embedding_rows: int, *, embeds: bool = False) -> Vocabulary:
    """Only an embedding model gets a token after its text. It would end another model's prompt."""
    files = list_files(folder)
    settings = partial(_settings, folder, files)
    config, older_map = settings("tokenizer_config.json"), settings("special_tokens_map.json")
    if "tokenizer.json" in files:
        vocabulary = read_tokenizer_json(files["tokenizer.json"], embedding_rows)
    elif "tokenizer.model" in files:
        vocabulary = read_sentencepiece(files["tokenizer.model"], embedding_rows, _prefix_scheme(config))
    else:
        raise ModelError(
            f"{folder} has neither tokenizer.json nor tokenizer.model",
            remedy="copy the model's tokenizer files there",
        )

    _add_listed_tokens(vocabulary, config, settings("added_tokens.json"))
    _name_special_tokens(vocabulary, [config, older_map])
    variables = read_variables(config, older_map)
    _keep_whole(vocabulary, variables)
    _read_stops(vocabulary, settings("generation_config.json"), settings("config.json"))
    # In a tokenizer.json the post-processor has decided already, and transformers ignores this switch.
    if "tokenizer.json" not in files:
        vocabulary.add_bos = vocabulary.bos is not None and config.get("add_bos_token", bool, True)
    if embeds:
        _drop_image_token(vocabulary)
        _end_every_text(vocabulary)
    vocabulary.validate()
    _read_templates(vocabulary, find_templates(folder, config), variables)
    return vocabulary


def read_chat_templates(folder: Path) -> tuple[dict[str, Template], Variables]:
    """The templates as they are written, and the special tokens that the settings name."""
    settings = partial(_settings, folder, list_files(folder))
    config = settings("tokenizer_config.json")
    return find_templates(folder, config), read_variables(config, settings("special_tokens_map.json"))


def _settings(folder: Path, files: dict[str, Path], name: str) -> Section:
    path = files.get(name)
    return Section.read(path, MAX_SETTINGS_BYTES) if path else Section(folder / name, {})


def _prefix_scheme(config: Section) -> Literal["always", "first", "never"]:
    if not config.get("add_prefix_space", bool, True):
        return "never"
    return "always" if config.get("legacy", bool, True) else "first"


def _add_listed_tokens(vocabulary: Vocabulary, config: Section, older_list: Section) -> None:
    decoder = config.section("added_tokens_decoder")
    if not all(key.isdecimal() and len(key) < 10 for key in decoder.values):
        raise config.wrong("added_tokens_decoder", "keyed by token id")
    listed = [read_added_token(decoder.section(key), int(key)) for key in decoder.values] or [
        AddedToken(older_list.get(text, int), text, Added.NORMALIZED) for text in older_list.values
    ]
    # What tokenizer.json says of a token stands. A tokenizer.model has no switches to keep.
    described = {vocabulary.tokens[index].text for index in vocabulary.added}
    from_pieces = "rank_by_score" in vocabulary.options
    add_tokens(vocabulary, (token for token in listed if from_pieces or token.text not in described))


def _name_special_tokens(vocabulary: Vocabulary, sources: list[Section]) -> None:
    """The first source that fills a role wins. Any token that they name is special."""
    ids = vocabulary.ids()
    roles: dict[str, int] = {}
    special: list[int] = []
    for source in sources:
        entries = [(role, source.values.get(role)) for role in _ROLES]
        entries += [("", entry) for entry in source.get("additional_special_tokens", list, [])]
        for role, entry in entries:
            if (text := token_text(entry)) in ids and role not in roles:
                special.append(ids[text])
                roles |= {role: ids[text]} if role else {}
    flags = {index: vocabulary.added.get(index, Added(0)) | Added.SPECIAL for index in special}
    add_tokens(vocabulary, [AddedToken(at, vocabulary.tokens[at].text, flags[at]) for at in flags])

    if not vocabulary.add_bos:
        vocabulary.bos = roles.get("bos_token", vocabulary.bos)
    vocabulary.eos = roles.get("eos_token", vocabulary.eos)
    vocabulary.pad = roles.get("pad_token")


def _keep_whole(vocabulary: Vocabulary, variables: Variables) -> None:
    """transformers never splits a token that has a name, even one that no file lists as added."""
    ids = vocabulary.ids()
    texts = [text for value in variables.values() for text in ([value] if isinstance(value, str) else value)]
    plain = [text for text in texts if text in ids and ids[text] not in vocabulary.added]
    add_tokens(vocabulary, [AddedToken(ids[text], text, Added(0)) for text in plain])


def _read_stops(vocabulary: Vocabulary, generation: Section, model: Section) -> None:
    stops = [] if vocabulary.eos is None else [vocabulary.eos]
    source = generation if generation.has("eos_token_id") else model
    if source.has("eos_token_id"):
        listed = source.values["eos_token_id"]
        listed = listed if isinstance(listed, list) else [listed]
        if not all(type(index) is int for index in listed):
            raise source.wrong("eos_token_id", "a token id or a list of them")
        # An id that the model has no row for is never generated, by transformers either.
        stops += [index for index in listed if 0 <= index < vocabulary.rows]
    vocabulary.stops = list(dict.fromkeys(stops))
    if vocabulary.eos is None and stops:
        vocabulary.eos = stops[0]


def _drop_image_token(vocabulary: Vocabulary) -> None:
    if vocabulary.ids().get(IMAGE_TOKEN) == vocabulary.rows:
        del vocabulary.tokens[vocabulary.rows]
        vocabulary.added.pop(vocabulary.rows, None)


def _end_every_text(vocabulary: Vocabulary) -> None:
    """The last token's state is the embedding. The settings may name the end of a turn, which is not it."""
    if len(vocabulary.appended) > 1:
        raise unsupported(vocabulary.source, "a post-processor that puts more than one token after the text")
    ids = vocabulary.ids()
    last = [*vocabulary.appended, *(ids[text] for text in _ENDS_OF_TEXT if text in ids), vocabulary.eos][0]
    if type(last) is not int or last not in vocabulary.tokens:
        raise damaged(vocabulary.source, "it has no token to end a text with")
    vocabulary.eos, vocabulary.add_eos = last, True
    vocabulary.stops = list(dict.fromkeys([last, *vocabulary.stops]))


def _read_templates(vocabulary: Vocabulary, templates: dict[str, Template], named: Variables) -> None:
    """Each is tried, and is given the variables that it reads and that llama.cpp would not give it."""

    def texts(**roles: int | None) -> Variables:
        return {role: vocabulary.tokens[at].text for role, at in roles.items() if at in vocabulary.tokens}

    given = texts(bos_token=vocabulary.bos, eos_token=vocabulary.eos)
    # Where the settings name none, transformers' tokenizer classes default to the vocabulary's own.
    variables = given | texts(unk_token=vocabulary.unknown) | named
    for name, template in templates.items():
        read = check_template(name, template, variables)
        lacking = {key: value for key, value in variables.items() if key in read and value != given.get(key)}
        vocabulary.chat_templates[name] = with_variables(template.text, lacking)
