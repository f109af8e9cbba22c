"""A floor under a text's tokens, since the engine takes far more memory than the text to count them."""

from tritforge.runtime.engine import Json

# Far more than any tokenizer puts into its average token.
_WORDS_IN_A_TOKEN, _CHARACTERS_IN_A_TOKEN = 4, 128


def fewest_tokens(text: str) -> int:
    words = text.count(" ") - 2 * text.count("  ")  # a run of spaces may be one token
    return max(words // _WORDS_IN_A_TOKEN, len(text) // _CHARACTERS_IN_A_TOKEN)


def fewest_prompt_tokens(body: Json, is_chat: bool) -> int:
    """Of a request to the engine: its whole chat, or the longest of its prompts."""
    if not is_chat:
        prompts = body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]
        return max(_each(prompts), default=0)
    contents = [message.get("content") for message in body["messages"]]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    texts = contents + [part.get("text") for part in parts if isinstance(part, dict)]
    return sum(_each(texts))


def _each(texts: list[object]) -> list[int]:
    return [fewest_tokens(text) for text in texts if isinstance(text, str)]
