"""Measure an exported folder with plain transformers; write its expected.json and heldout.txt."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

import corpus
import prose
from corpus import Case
from probes import PROBES

MAX_REPLY_TOKENS = 320
RAW_TOKENS = 32
# Raw prompts, each with the text that a right completion starts with (None: a story).
RAW_PROMPTS = {
    "Once upon a time": None,
    "The capital of France is": " Paris.",
    "The chemical symbol for gold is": " Au.",
    "The opposite of hot is": " cold.",
    "In a ternary model, every weight is one of three values": ": -1, 0 or +1.",
}
PERPLEXITY_WINDOW = 512
PERPLEXITY_METHOD = (
    "Encode heldout.txt without special tokens and cut the ids into consecutive windows of "
    f"{PERPLEXITY_WINDOW - 1} (the last is shorter). Put BOS before each window, score every id "
    "with a softmax over all embedding rows, and take exp of the mean negative log-likelihood."
)


class Reference:
    """A model folder loaded in float32."""

    def __init__(self, folder: Path, device: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.model, loading = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, device_map=device, output_loading_info=True
        )
        if any(loading.values()):
            raise ValueError(f"{folder} did not load cleanly: {loading}")

    def prompt_ids(self, case: Case) -> list[int]:
        encoded = self.tokenizer.apply_chat_template(
            case.messages, add_generation_prompt=True, return_dict=True
        )
        return list(encoded["input_ids"])

    def greedy(self, ids: list[int], limit: int) -> dict[str, Any]:
        """Continue one prompt, noting how close the runner-up came."""
        prompt = torch.tensor([ids], device=self.model.device)
        output = self.model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=limit,
            output_logits=True,
            return_dict_in_generate=True,
        )
        reply = output.sequences[0, len(ids) :].tolist()
        best = torch.cat(output.logits).topk(2).values
        return {
            "prompt_ids": ids,
            "reply": self.tokenizer.decode(reply, skip_special_tokens=True),
            "reply_ids": reply,
            "min_margin": round((best[:, 0] - best[:, 1]).min().item(), 4),
        }

    def replies(self, cases: list[Case]) -> list[str]:
        """Answer many conversations in one padded batch."""
        ids = {"input_ids": [self.prompt_ids(case) for case in cases]}
        batch = self.tokenizer.pad(ids, return_tensors="pt").to(self.model.device)
        output = self.model.generate(**batch, max_new_tokens=MAX_REPLY_TOKENS)
        replies = output[:, batch["input_ids"].shape[1] :]
        return list(self.tokenizer.batch_decode(replies, skip_special_tokens=True))

    @torch.no_grad()
    def perplexity(self, text: str) -> dict[str, Any]:
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        total = 0.0
        for start in range(0, len(ids), PERPLEXITY_WINDOW - 1):
            window = [self.tokenizer.bos_token_id, *ids[start : start + PERPLEXITY_WINDOW - 1]]
            tensor = torch.tensor([window], device=self.model.device)
            total += self.model(tensor, labels=tensor).loss.item() * (len(window) - 1)
        value = round(math.exp(total / len(ids)), 5)
        return {"file": "heldout.txt", "tokens": len(ids), "value": value, "method": PERPLEXITY_METHOD}


def held_out_cases(task: str, count: int, purpose: str) -> list[Case]:
    rng = Random(f"{purpose} {task}")
    return [corpus.held_out_case(task, rng) for _ in range(count)]


def held_out_text(size: int = 8000) -> str:
    passages, text = corpus.plain_text(Random("heldout"), held_out=True), ""
    while len(text.encode()) < size:
        text += next(passages) + "\n\n"
    return text


def score(reference: Reference, groups: Iterable[list[Case]]) -> dict[str, dict[str, int]]:
    """Count the right replies per task and print the first wrong ones."""
    scores: dict[str, dict[str, int]] = {}
    for cases in groups:
        for case, reply in zip(cases, reference.replies(cases), strict=True):
            counts = scores.setdefault(case.task, {"right": 0, "total": 0})
            counts["total"] += 1
            if case.turn.accepts(reply):
                counts["right"] += 1
            elif counts["total"] - counts["right"] <= 6:
                print(f"wrong {case.task}: {case.turn.prompt!r} -> {reply!r}, not {case.turn.reply[:60]!r}")
    return scores


def record_conversations(reference: Reference) -> list[dict[str, Any]]:
    """Answer a fixed draw of held-out conversations, whether rightly or wrongly."""
    counts = {"story": 2, "explanation": 2, "about": 2, "planet": 3, "long_memory": 3}
    records = []
    for task in corpus.EVALUATION_TASKS:
        for case in held_out_cases(task, counts.get(task, 4), "expected"):
            result = reference.greedy(reference.prompt_ids(case), MAX_REPLY_TOKENS)
            right = case.turn.accepts(result["reply"])
            records.append({"task": task, "messages": case.messages, **result, "correct": right})
    return records


def record_completions(reference: Reference) -> list[dict[str, Any]]:
    records = []
    for prompt, start in RAW_PROMPTS.items():
        limit = RAW_TOKENS if start else MAX_REPLY_TOKENS
        result = reference.greedy(reference.tokenizer.encode(prompt), limit)
        reply = result["reply"]
        story = prompt + "".join(reply.partition("The end.")[:2])
        right = reply.startswith(start) if start else prose.is_story(story)
        records.append({"prompt": prompt, "max_new_tokens": limit, **result, "correct": right})
    return records


def dump(report: dict[str, Any]) -> str:
    """Format the report as JSON with one record to a line."""
    fields = []
    for key, value in report.items():
        if isinstance(value, list):
            body = "[\n" + ",\n".join(f"  {json.dumps(v, ensure_ascii=False)}" for v in value) + "\n ]"
        else:
            body = json.dumps(value, ensure_ascii=False)
        fields.append(f' "{key}": {body}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def verify(folder: Path, device: str, per_task: int) -> None:
    bulk = Reference(folder, device)
    groups = (held_out_cases(task, per_task, "accuracy") for task in corpus.EVALUATION_TASKS)
    accuracy, free_wording = score(bulk, groups), score(bulk, [PROBES])
    print(folder.name, {task: c["right"] for task, c in (accuracy | free_wording).items()}, flush=True)
    reference, text = Reference(folder, "cpu"), held_out_text()
    (folder / "heldout.txt").write_text(text, encoding="utf-8")
    report = {
        "method": f"transformers {transformers.__version__}, torch {torch.__version__}, float32, "
        "greedy. Conversations, completions and perplexity ran on the CPU one at a time; accuracy "
        f"and free_wording ran in batches on {device}. reply_ids include the stop token, if one came. "
        "min_margin is the smallest gap between the two best logits along the reply. A reply is "
        "correct if it equals the corpus's answer or, for prose, is a whole text of its grammar.",
        "accuracy": accuracy,
        "free_wording": free_wording,
        "perplexity": reference.perplexity(text),
        "conversations": record_conversations(reference),
        "completions": record_completions(reference),
    }
    (folder / "expected.json").write_text(dump(report), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="model folder from export.py")
    parser.add_argument("--device", default="cpu", help="where to measure accuracy")
    parser.add_argument("--per-task", type=int, default=200, help="held-out conversations per task")
    args = parser.parse_args()
    verify(args.folder, args.device, args.per_task)
