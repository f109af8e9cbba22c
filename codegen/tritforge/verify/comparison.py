"""Running a checkpoint or a GGUF file in NumPy beside the file in the engine, and judging the difference.

No fixed tolerance suits every model. A float's last bit can tip an int8 activation to the next step, which
tips more in the next layer, until two right runs differ by as much as the rounding itself; and what that
does to the predictions depends on the model. So the NumPy pass runs a second time with its activations
rounded differently, and the engine may differ by a few times as much as that run does.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tritforge.architectures.base import Config, Kind
from tritforge.architectures.operations import Floats
from tritforge.checkpoint.folder import read_checkpoint
from tritforge.checkpoint.holes import refuse_holes
from tritforge.checkpoint.locating import is_gguf_file
from tritforge.convert.runnable import check_runnable
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import read_header
from tritforge.host.outputs import Log
from tritforge.host.paths import Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.verify.divergence import cosine_distances, kl_divergences, top1_agreement
from tritforge.verify.engine import engine_logits, engine_vectors
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.file_weights import FileWeights
from tritforge.verify.forward import Rounding, embed, forward, int8_per
from tritforge.verify.sample import SAMPLE, SENTENCES
from tritforge.verify.storage import Storage
from tritforge.verify.weights import CheckpointWeights, Weights

POSITIONS = 256

# Multiples of the rounding noise. docs/verify.md has the measurements behind them.
MEAN_MARGIN, MAX_MARGIN = 5, 25
# Where the second run rounds just as the engine does, the two are about as far from the floats.
SAME_ROUNDING_MARGIN = 2
# Without a ceiling, any file would pass for a model that is noisy enough.
MEAN_KL_CEILING, MEAN_DISTANCE_CEILING = 0.5, 0.1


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


@dataclass(frozen=True)
class VectorVerdict:
    """For an embedding model. A distance is 1 less the cosine between the two sides' vectors."""

    texts: int
    mean_distance: float
    max_distance: float
    mean_distance_limit: float
    max_distance_limit: float

    @property
    def ok(self) -> bool:
        return self.mean_distance <= self.mean_distance_limit and self.max_distance <= self.max_distance_limit


def open_weights(source: Path, *, ternarize: bool = False) -> Weights:
    """Those of a checkpoint, or of a GGUF file."""
    if is_gguf_file(source):
        return FileWeights(check_runnable(source))
    return CheckpointWeights(read_checkpoint(source, ternarize=ternarize))


def verify(
    source: Path,
    gguf_path: Path,
    bin_dir: Path,
    *,
    threads: int,
    ternarize: bool = False,
    kernel: str | None = None,
    reporter: Reporter = SILENT,
    log: Path | None = None,
) -> Verdict | VectorVerdict:
    """Compare the two on a sample text. A mismatch is returned; only what cannot be compared is raised.

    `source` is a checkpoint, or a GGUF file with the same weights, which may be the very one.
    """
    weights = open_weights(source, ternarize=ternarize)
    config, embeds = weights.config, weights.config.architecture.embeds
    checkpoint = weights.checkpoint if isinstance(weights, CheckpointWeights) else None
    storage = Storage(config, source, read_header(gguf_path), checkpoint)
    rounding = replace(Rounding.as_trained(weights), low_bit_gates=storage.low_bit_gates)
    if checkpoint:
        refuse_holes(checkpoint)
        rounding = replace(rounding, weights=storage.round)
        if storage.unknown_types:
            reporter.warn(
                f"{gguf_path} holds {', '.join(storage.unknown_types)}, whose rounding cannot be repeated "
                "here, so its loss counts as a difference. Verify a file that tritforge converted."
            )

    with reporter.step("Running the engine"):
        log, texts = log or Home.find().log(Log.VERIFY), SENTENCES if embeds else [SAMPLE]
        sequences = engine_ids(gguf_path, bin_dir, texts)
        if embeds:
            actual = engine_vectors(gguf_path, texts, bin_dir, threads=threads, kernel=kernel, log=log)
        else:
            sequences = [sequences[0][: min(POSITIONS, config.context_length)]]
            actual = engine_logits(gguf_path, sequences[0], bin_dir, threads=threads, kernel=kernel, log=log)

    def run(title: str, rounding: Rounding) -> Floats:
        with threadpool_limits(threads), reporter.step(title) as advance:
            if embeds:
                result = np.stack([embed(weights, ids, rounding) for ids in sequences])
            else:
                result = forward(weights, sequences[0], rounding, advance)
        if not np.isfinite(result).all():
            raise ModelError(f"the weights in {source} overflow float32", remedy="download the model again")
        return result

    expected = run(f"Running the {'checkpoint' if checkpoint else 'file'} in NumPy", rounding)
    blocks = int8_per(storage.projection_block), int8_per(storage.head_block)
    noisy = run(
        "Measuring the model's rounding noise", Rounding(*blocks, rounding.weights, rounding.low_bit_gates)
    )

    verdict: Verdict | VectorVerdict
    if embeds:
        verdict = judge_vectors(expected, noisy, actual)
        is_weak = verdict.mean_distance_limit == MEAN_DISTANCE_CEILING
    else:
        same_rounding = storage.has_groups and not weights.trained_on_int8 and not _has_experts(config)
        verdict = judge(expected, noisy, actual, SAME_ROUNDING_MARGIN if same_rounding else MEAN_MARGIN)
        is_weak = verdict.mean_kl_limit == MEAN_KL_CEILING
    if is_weak:
        reporter.warn(
            f"Rounding alone moves this model's predictions far, so the verdict on {gguf_path} is weak."
        )
    return verdict


def judge(expected: Floats, noisy: Floats, actual: Floats, margin: float = MEAN_MARGIN) -> Verdict:
    """Hold `actual` to `expected`, given that `noisy` differs from it by rounding alone."""
    noise, divergences = kl_divergences(expected, noisy), kl_divergences(expected, actual)
    return Verdict(
        positions=len(expected),
        top1_agreement=top1_agreement(expected, actual),
        mean_kl=float(divergences.mean()),
        max_kl=float(divergences.max()),
        mean_kl_limit=min(margin * float(noise.mean()), MEAN_KL_CEILING),
        max_kl_limit=MAX_MARGIN * float(noise.max()),
    )


def judge_vectors(expected: Floats, noisy: Floats, actual: Floats) -> VectorVerdict:
    noise, distances = cosine_distances(expected, noisy), cosine_distances(expected, actual)
    return VectorVerdict(
        texts=len(expected),
        mean_distance=float(distances.mean()),
        max_distance=float(distances.max()),
        mean_distance_limit=min(MEAN_MARGIN * float(noise.mean()), MEAN_DISTANCE_CEILING),
        max_distance_limit=MEAN_MARGIN * float(noise.max()),
    )


def _has_experts(config: Config) -> bool:
    """Rounding now and then changes which are chosen, so that two right runs differ by uneven amounts."""
    return any(tensor.kind is Kind.EXPERTS for tensor in config.architecture.tensors(config.dimensions, 0))
