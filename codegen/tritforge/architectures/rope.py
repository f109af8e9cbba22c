"""Rotary position embeddings: their settings in config.json, and the frequencies that follow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tritforge.formats.json_section import Section

_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclass(frozen=True)
class Llama3Scaling:
    """Slow rotations are slowed by `factor`, fast ones are kept, and those between are blended."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context_length: float


@dataclass(frozen=True)
class Rope:
    head_dim: int
    theta: float = 10000.0
    linear_factor: float = 1.0
    llama3: Llama3Scaling | None = None

    def frequencies(self) -> NDArray[np.float64]:
        """Radians per position for each of a head's head_dim / 2 pairs, with any scaling applied."""
        return self._plain_frequencies() / self.divisors() / self.linear_factor

    def divisors(self) -> NDArray[np.float64]:
        """What Llama 3 scaling divides each frequency by."""
        frequencies, scaling = self._plain_frequencies(), self.llama3
        if scaling is None:
            return np.ones_like(frequencies)
        turns = scaling.original_context_length * frequencies / (2 * np.pi)
        bounds = [scaling.low_freq_factor, scaling.high_freq_factor]
        return np.asarray(1 / np.interp(turns, bounds, [1 / scaling.factor, 1]))

    def _plain_frequencies(self) -> NDArray[np.float64]:
        return self.theta ** (-np.arange(0, self.head_dim, 2, dtype=np.float64) / self.head_dim)


def read_rope(top: Section, head_dim: int, default_theta: float, kinds: tuple[str, ...]) -> Rope:
    """Transformers 5 moved rope_theta and rope_scaling into rope_parameters, and reads both spellings."""
    rope = top.section("rope_scaling" if top.unchecked("rope_scaling") else "rope_parameters")
    holders = [rope, top.section("rope_parameters"), top]
    theta = next((s.positive("rope_theta") for s in holders if s.has("rope_theta")), default_theta)
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", kinds, "default")
    for key, value in rope.values.items():
        neutral = value is None or (key in ("factor", "partial_rotary_factor") and value == 1)
        if key not in ("rope_type", "type", "rope_theta", *_KEYS[kind]) and not neutral:
            raise rope.unsupported(key)
    numbers = [rope.positive(key) for key in _KEYS[kind]]
    if kind != "llama3":
        return Rope(head_dim, theta, numbers[0] if numbers else 1.0)
    numbers[-1] = top.positive("original_max_position_embeddings", numbers[-1])  # wins in transformers too
    scaling = Llama3Scaling(*numbers)
    if scaling.high_freq_factor <= scaling.low_freq_factor:
        raise rope.wrong("high_freq_factor", "above low_freq_factor")
    return Rope(head_dim, theta, llama3=scaling)
