"""Running a checkpoint in NumPy beside its conversion in the engine, and judging the difference.

No fixed tolerance suits every model. A float's last bit can tip an int8 activation to the next step, which
tips more in the next layer, until two right runs differ by as much as the rounding itself; and what that
does to the predictions depends on the model. So the NumPy pass runs a second time with its activations
rounded differently, and the engine may differ by a few times as much as that run does.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tritforge.architectures.operations import Floats
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.holes import refuse_holes
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.verify.divergence import kl_divergences, top1_agreement
from tritforge.verify.engine import engine_logits
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.forward import Rounding, forward, int8_per_token
from tritforge.verify.sample import SAMPLE
from tritforge.verify.storage import Storage

POSITIONS = 256

# Multiples of the rounding noise. docs/verify.md has the measurements behind them.
MEAN_MARGIN, MAX_MARGIN = 5, 25
# Without a ceiling, any file would pass for a model that is noisy enough.
MEAN_KL_CEILING = 0.5


@dataclass(frozen=True)
class Verdict:
    """KL divergences are in nats, from the NumPy pass's next-token distribution to the engine's."""

    positions: int
    top1_agreement: float  # from 0 to 1
    mean_kl: float
    max_kl: float
    mean_kl_limit: float
    max_kl_limit: float

    @property
    def ok(self) -> bool:
        return self.mean_kl <= self.mean_kl_limit and self.max_kl <= self.max_kl_limit


def verify(
    checkpoint_folder: Path,
    gguf_path: Path,
    bin_dir: Path,
    *,
    threads: int,
    ternarize: bool = False,
    kernel: str | None = None,
    reporter: Reporter = SILENT,
    log: Path | None = None,
) -> Verdict:
    """Compare the two on a sample text. A mismatch is returned; only what cannot be compared is raised."""
    checkpoint = read_checkpoint(checkpoint_folder, ternarize=ternarize)
    refuse_holes(checkpoint)
    storage = Storage(checkpoint, read_header(gguf_path))
    if storage.unknown_types:
        reporter.warn(
            f"{gguf_path} holds {', '.join(storage.unknown_types)}, whose rounding cannot be repeated here, "
            "so its loss counts as a difference. Verify a file that tritforge converted."
        )
    with reporter.step("Running the engine"):
        ids = engine_ids(gguf_path, bin_dir, [SAMPLE])[0][: min(POSITIONS, checkpoint.config.context_length)]
        log = log or Home.find().log(Log.VERIFY)
        actual = engine_logits(gguf_path, ids, bin_dir, threads=threads, kernel=kernel, log=log)
    rounding = replace(Rounding.as_trained(checkpoint), weights=storage.round)
    with threadpool_limits(threads), reporter.step("Running the checkpoint in NumPy") as advance:
        expected = forward(checkpoint, ids, rounding, advance)
    with threadpool_limits(threads), reporter.step("Measuring the model's rounding noise") as advance:
        rounding = replace(rounding, projection_input=_int8_per_block, head_input=_int8_per_block)
        noisy = forward(checkpoint, ids, rounding, advance)
    if not (np.isfinite(expected).all() and np.isfinite(noisy).all()):
        raise ModelError(
            f"the weights in {checkpoint_folder} overflow float32", remedy="download the model again"
        )
    verdict = judge(expected, noisy, actual)
    if verdict.mean_kl_limit == MEAN_KL_CEILING:
        reporter.warn(
            f"Rounding alone moves this model's predictions far, so the verdict on {gguf_path} is weak."
        )
    return verdict


def judge(expected: Floats, noisy: Floats, actual: Floats) -> Verdict:
    """Hold `actual` to `expected`, given that `noisy` differs from it by rounding alone."""
    noise, divergences = kl_divergences(expected, noisy), kl_divergences(expected, actual)
    return Verdict(
        positions=len(expected),
        top1_agreement=top1_agreement(expected, actual),
        mean_kl=float(divergences.mean()),
        max_kl=float(divergences.max()),
        mean_kl_limit=min(MEAN_MARGIN * float(noise.mean()), MEAN_KL_CEILING),
        max_kl_limit=MAX_MARGIN * float(noise.max()),
    )


def _int8_per_block(x: Floats) -> Floats:
    """One scale for every 32 values, as llama.cpp rounds the input of a Q8_0 or Q4_0 matrix."""
    return np.hstack([int8_per_token(x[:, start : start + 32]) for start in range(0, x.shape[1], 32)])
