"""Holds a sample conversation with the engine, and compares its prompts with what transformers would give."""

from datetime import datetime
from itertools import takewhile, zip_longest
from pathlib import Path

from tritforge.convert.vocabulary.chat_templates import DEFAULT, TOOL_USE, Template
from tritforge.convert.vocabulary.folder import read_chat_templates
from tritforge.convert.vocabulary.template_trial import QUESTION, USER, render
from tritforge.convert.vocabulary.template_variables import Variables
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Array, Header, read_header
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.runtime.programs import fits_in_memory
from tritforge.verify.engine_chat import Chat, engine_chat
from tritforge.verify.engine_vocabulary import engine_ids

# The second turn shows what the template puts after an answer.
_SAMPLES = ([USER], [USER, {"role": "assistant", "content": ""}, USER])
_OWN_TEMPLATE = "to chat, give another with -- --chat-template-file FILE"


def check_chat(home: Home, gguf_path: Path, tokenizer_folder: Path | None, reporter: Reporter) -> bool:
    """Raise if the tokenizer or a checkpoint's template is of no use. Warn, and return False, of the rest."""
    [question] = engine_ids(gguf_path, home.bin, [QUESTION])
    header = read_header(gguf_path)
    if not header.has_chat_template:
        return True
    if not fits_in_memory(header):
        reporter.warn(f"{gguf_path} is larger than the free memory, so its chat template was not tried")
        return False
    templates, named = read_chat_templates(tokenizer_folder) if tokenizer_folder else ({}, {})
    with reporter.step("Trying the chat template"):
        if DEFAULT in templates:
            finding = _compare(home, header, templates, named)
        else:
            finding = _try_published(home, header, question)
    if finding:
        reporter.warn(finding)
    return not finding


def _try_published(home: Home, header: Header, question: list[int]) -> str:
    """Its owner cannot mend such a file, and it still continues a text, so nothing is refused."""
    gguf_path, chat = header.path, engine_chat(home, header, _SAMPLES[:1])
    if chat.template_fault:
        return (
            f"llama.cpp cannot use the chat template of {gguf_path} ({chat.template_fault}); {_OWN_TEMPLATE}"
        )
    if not chat.prompts:
        return _not_tried(chat)
    # BOS and the tokens at either end may differ in a prompt.
    inner, prompt = question[2:-1], chat.prompts[0]
    if not any(prompt[at : at + len(inner)] == inner for at in range(len(prompt))):
        return f"the chat template of {gguf_path} leaves the user's message out; {_OWN_TEMPLATE}"
    if chat.tool_template_fault:
        return f"llama.cpp cannot use the template for tools of {gguf_path} ({chat.tool_template_fault})"
    return ""


def _compare(home: Home, header: Header, templates: dict[str, Template], named: Variables) -> str:
    given = _special_tokens(header)
    samples = [{"messages": messages} | _switches() for messages in _SAMPLES]
    _, renderings = render(templates[DEFAULT], given | named, samples)
    # A template may reject a second turn, or want more than a chat gives it, and serve other requests.
    texts = [text or "" for text, _ in takewhile(lambda rendering: rendering.text, renderings)]
    # The settings may add tokens to tokenizer.json, and there may be none, so the engine splits both.
    expected = engine_ids(header.path, home.bin, texts)
    if header.metadata.get("tokenizer.ggml.add_bos_token"):
        # The tokenizer's BOS is kept, unless the template writes one further on.
        bos = str(given["bos_token"])
        expected = [ids[1:] if text.find(bos) > 0 else ids for ids, text in zip(expected, texts, strict=True)]
    chat = engine_chat(home, header, _SAMPLES[: max(len(texts), 1)])
    if chat.template_fault and texts:
        raise _refusal(templates[DEFAULT], chat.template_fault)
    if chat.template_fault:
        return f"{templates[DEFAULT]} rejects a plain chat ({chat.template_fault}); {_OWN_TEMPLATE}"
    if chat.tool_template_fault and TOOL_USE in templates:
        raise _refusal(templates[TOOL_USE], chat.tool_template_fault)
    for text, ids, actual in zip(texts, expected, chat.prompts, strict=False):
        if ids != actual:
            at = next(at for at, pair in enumerate(zip_longest(ids, actual)) if pair[0] != pair[1])
            return (
                f"token ids differ for the chat prompt {text[-200:]!r}: from token {at} on, "
                f"{templates[DEFAULT]} gives {ids[at : at + 12]}, the engine {actual[at : at + 12]}"
            )
    return "" if len(chat.prompts) >= max(len(texts), 1) else _not_tried(chat)


def _special_tokens(header: Header) -> Variables:
    stored = header.metadata.get("tokenizer.ggml.tokens")
    tokens = stored.values() if isinstance(stored, Array) else []
    roles = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown"}
    ids = {name: header.metadata.get(f"tokenizer.ggml.{role}_token_id") for name, role in roles.items()}
    return {name: tokens[index] for name, index in ids.items() if index is not None}


def _switches() -> dict[str, object]:
    """What llama.cpp always tells a template, and transformers only when it is asked to."""
    today = datetime.now()
    return {
        "enable_thinking": True,
        "preserve_reasoning": True,
        "preserve_thinking": True,
        "clear_thinking": False,
        "drop_thinking": False,
        "truncate_history_thinking": False,
        "date_string": f"{today:%d %b %Y}",
        "datetime": f"{today:%b %d %Y}",
    }


def _refusal(template: Template, reason: str) -> ModelError:
    return ModelError(
        f"llama.cpp cannot render {template} ({reason})", remedy=f"rewrite that part, or {template.removal}"
    )


def _not_tried(chat: Chat) -> str:
    return f"the chat template was not tried, since llama.cpp ended early ({chat.ending})"
