"""Questions with pictures for a small model's engine, and what transformers answered."""

import numpy as np

from family_models import VOCABULARY
from reference.pictures import CHATS, LETTER, RECORDED, STEPS
from tritforge.verify.divergence import kl_divergences
from vision_models import ID_OF, image_part

MOST_KL = 0.002  # as for text
CHAT = "/v1/chat/completions"


def message(*parts, role="user"):
    def part_of(given):
        if isinstance(given, np.ndarray):
            return image_part(given)
        return {"type": "text", "text": given} if isinstance(given, str) else given

    return {"role": role, "content": [part_of(each) for each in parts]}


def body_of(*messages):
    forced = {"max_tokens": STEPS, "temperature": 0, "logit_bias": [[LETTER, 1000]]}
    return forced | {"messages": list(messages), "chat_template_kwargs": {"enable_thinking": False}}


def ask(engine, *messages, **fields):
    """The number of tokens that were not computed again, and the log probabilities of the answer's steps."""
    answer = engine.ask(CHAT, body_of(*messages) | {"logprobs": True, "top_logprobs": VOCABULARY} | fields)
    scores = np.full((STEPS, VOCABULARY), np.nan, np.float32)
    for row, step in zip(scores, answer["choices"][0]["logprobs"]["content"], strict=True):
        row[[top["id"] for top in step["top_logprobs"]]] = [top["logprob"] for top in step["top_logprobs"]]
    assert np.isfinite(scores).all()
    return answer["timings"]["cache_n"], scores


def assert_like_transformers(engine, name):
    with np.load(RECORDED) as recorded:
        for chat, parts in CHATS.items():
            ids = engine.ask("/apply-template", body_of(message(*parts)))["tokens"]
            assert [ID_OF["<|image_pad|>"] if each < 0 else each for each in ids] == list(
                recorded[f"{chat}: ids"]
            )
            divergence = kl_divergences(recorded[f"{chat}: {name}"], ask(engine, message(*parts))[1]).mean()
            assert divergence < MOST_KL, chat
