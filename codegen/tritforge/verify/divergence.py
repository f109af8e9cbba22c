"""How far apart two runs' next-token distributions are."""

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


def top1_agreement(expected: Floats, actual: Floats) -> float:
    return float(np.mean(expected.argmax(axis=1) == actual.argmax(axis=1)))
