"""Write smollm2_replies.json: transformers' greedy float32 replies in a few chats with SmolLM2.

It needs torch and transformers, which the tests do not:

    python tests/support/reference/make_replies.py [MODEL_FOLDER]
"""

import json
import sys
from pathlib import Path

import torch
import transformers

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 200
CHATS = [
    (None, ["What is the capital of France?", "And of Italy?"]),
    ("You answer in one short sentence.", ["Why is the sky blue?", "What is 12 + 30?"]),
    (None, ["Translate 'the café is closed' into French."]),
    (None, ["Write a Python function that adds two numbers."]),
]


def chat(model, tokenizer, system, questions):
    messages = [{"role": "system", "content": system}] if system else []
    replies, margins = [], []
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        output = model.generate(
            **prompt,
            do_sample=False,
            max_new_tokens=MAX_TOKENS,
            output_logits=True,
            return_dict_in_generate=True,
        )
        ids = output.sequences[0, prompt["input_ids"].shape[1] :]
        assert ids[-1] == tokenizer.eos_token_id, f"the reply to {question!r} does not end"
        best = torch.cat(output.logits).topk(2).values
        margins.append((best[:, 0] - best[:, 1]).min().item())
        replies.append(tokenizer.decode(ids, skip_special_tokens=True))
        messages.append({"role": "assistant", "content": replies[-1]})
    return {
        "system": system,
        "questions": questions,
        "replies": replies,
        "min_margin": round(min(margins), 4),
    }


if __name__ == "__main__":
    source = sys.argv[1] if len(sys.argv) > 1 else REPO
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    record = {
        "repo": REPO,
        "made_by": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "chats": [chat(model, tokenizer, system, questions) for system, questions in CHATS],
    }
    Path(__file__).with_name("smollm2_replies.json").write_text(json.dumps(record, indent=1) + "\n")
