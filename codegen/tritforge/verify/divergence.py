"""How far apart two runs' next-token distributions, or their vectors, are."""

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.operations import Floats


def log_softmax(logits: Floats) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def kl_divergences(expected: Floats, actual: Floats) -> NDArray[np.float64]:
    """KL(expected || actual) in nats at each position; infinite where a logit is not a number."""
    divergences = np.full(len(expected), np.inf)
    for position, rows in enumerate(zip(expected, actual, strict=True)):
        if np.isfinite(rows).all():
            log_p, log_q = map(log_softmax, rows)
            divergences[position] = max(np.exp(log_p) @ (log_p - log_q), 0)
    return divergences


def cosine_distances(expected: Floats, actual: Floats) -> NDArray[np.float64]:
    """Between rows that should have length 1, so that another length counts too. Infinite for NaN."""
    distances = np.square(expected.astype(np.float64) - actual).sum(axis=1) / 2
    return np.where(np.isnan(distances), np.inf, distances)


def top1_agreement(expected: Floats, actual: Floats) -> float:
    return float(np.mean(expected.argmax(axis=1) == actual.argmax(axis=1)))
