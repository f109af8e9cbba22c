"""The engine against a model's published outputs. No other check shows that we read the real file rightly."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tritforge.architectures.operations import Floats
from tritforge.host import advice
from tritforge.host.file_states import sha256_once
from tritforge.host.progress import Reporter
from tritforge.shapes.fingerprint import Fingerprint, Prompt
from tritforge.shapes.shape_file import ListedModel
from tritforge.verify.divergence import log_softmax
from tritforge.verify.engine import engine_logits_of_each
from tritforge.verify.engine_vocabulary import engine_ids


@dataclass(frozen=True)
class Match:
    fingerprint: Fingerprint
    compared: int
    mean: float  # of the differences between log probabilities, in nats
    worst: float
    differences: list[str]

    @property
    def ok(self) -> bool:
        return not self.differences

    @property
    def verdict(self) -> str:
        return f"{'matches' if self.ok else 'DOES NOT MATCH'} the published outputs"


def how_to_report() -> str:
    return (
        f"report this, with the output of {advice.command('doctor')}, in the issue tracker of the repository "
        "that you got tritforge from"
    )


def candidates(catalog: Iterable[ListedModel], file: Path) -> list[Fingerprint]:
    """Those that name a file of this size. It takes no reading."""
    size, fingerprints = file.stat().st_size, (model.fingerprint for model in catalog)
    return [each for each in fingerprints if each and any(size == named for named, _ in each.files)]


def find_fingerprint(fingerprints: Iterable[Fingerprint], file: Path) -> Fingerprint | None:
    """By its hash, since a fine-tune may have the very name, header and size."""
    return next(
        (each for each in fingerprints if (file.stat().st_size, sha256_once(file)) in each.files), None
    )


def compare(
    fingerprint: Fingerprint,
    file: Path,
    bin_dir: Path,
    *,
    threads: int,
    log: Path,
    reporter: Reporter,
    kernel: str | None = None,
) -> Match:
    """The engine is given the published ids throughout, so one difference does not cause the next."""
    prompts = fingerprint.prompts
    with reporter.step("Comparing with the published outputs"):
        own_ids = engine_ids(file, bin_dir, [prompt.text for prompt in prompts])
        sequences = [[*prompt.ids, *(step[0][0] for step in prompt.steps[:-1])] for prompt in prompts]
        steps = min(len(prompt.steps) for prompt in prompts) - 1  # a prompt is a batch, as in a real run
        logits = engine_logits_of_each(
            file, sequences, bin_dir, threads=threads, log=log, kernel=kernel, steps=steps
        )
    differences = [
        f"{prompt.text!r} is tokenized as {ids}, and was published as {list(prompt.ids)}"
        for prompt, ids in zip(prompts, own_ids, strict=True)
        if ids != list(prompt.ids)
    ]
    gaps = [gap for prompt, rows in zip(prompts, logits, strict=True) for gap in _gaps(prompt, rows)]
    mean = sum(size for size, _ in gaps) / len(gaps)
    worst, where = max(gaps)
    if mean > fingerprint.mean_tolerance or worst > fingerprint.worst_tolerance:
        differences.append(f"log probabilities differ by {mean:.2g} on average, and most {where}")
    return Match(fingerprint, len(gaps), mean, worst, differences)


def _gaps(prompt: Prompt, logits: Floats) -> Iterator[tuple[float, str]]:
    """How far each log probability is from the published one, and which it is."""
    rows = np.nan_to_num(log_softmax(logits[len(prompt.ids) - 1 :]), nan=-np.inf, neginf=-np.inf)
    for number, (row, step) in enumerate(zip(rows, prompt.steps, strict=True), 1):
        for token, published in step:
            own = float(row[token]) if token < len(row) else -np.inf
            where = f"at step {number} after {prompt.text!r}"
            yield abs(own - published), f"{where}, where token {token} has {own:.3f} in place of {published}"
