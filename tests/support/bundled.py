"""What the bundled model is known to say."""

import json
from pathlib import Path

import jinja2

from tritforge.host.paths import BUNDLED_MODEL

FRANCE, PARIS = "What is the capital of France?\n", "The capital of France is Paris.\n"
CHAT = ("-cnv", "-temp", "0", "-t", "1")

EXPECTED = json.loads((Path(__file__).parents[2] / "demo/tiny-ternary-chat/expected.json").read_bytes())
CASES = EXPECTED["conversations"] + EXPECTED["completions"]
SURE = 0.5  # under this margin between the two best logits, rounding may choose another token
CONFIDENT = [case for case in CASES if case["min_margin"] > SURE]
CHATS = [case for case in CONFIDENT if "messages" in case]


def prompt_of(case):
    if "prompt" in case:
        return case["prompt"]
    template = json.loads((BUNDLED_MODEL / "tokenizer_config.json").read_bytes())["chat_template"]
    return jinja2.Template(template).render(
        messages=case["messages"], bos_token="", add_generation_prompt=True
    )


def completion_of(result):
    """The model's text, without what llama-completion prints after it."""
    assert result.stdout.endswith("\n\n"), result.stdout
    return result.stdout.removesuffix("\n\n").removesuffix(" [end of text]\n")
