"""Rotary position embeddings: their settings in config.json and in GGUF, and the frequencies that follow."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tritforge.architectures.dimensions import MAX_CONTEXT
from tritforge.architectures.gguf_keys import Keys
from tritforge.architectures.operations import Floats, rotate
from tritforge.formats.json_section import Section

_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
    "yarn": ("factor", "original_max_position_embeddings"),
    "longrope": ("short_factor", "long_factor", "original_max_position_embeddings"),
}
# YaRN keeps what turns more often than beta_fast in the original context. The engine has only these values.
_BETA_FAST, _BETA_SLOW = 32, 1
_NEUTRAL = {"factor": 1, "partial_rotary_factor": 1}
_NEUTRAL_IN_YARN = {"beta_fast": _BETA_FAST, "beta_slow": _BETA_SLOW, "truncate": True}


@dataclass(frozen=True)
class Llama3Scaling:
    """Slow rotations are slowed by `factor`, fast ones are kept, and those between are blended."""

    factor: float
    low_freq_factor: float
    high_freq_factor: float
    original_context_length: float


@dataclass(frozen=True)
class Yarn:
    """Like Llama 3's scaling, with a blend that is linear in the pair's index, and sharper attention."""

    factor: float
    original_context_length: int


@dataclass(frozen=True)
class Rope:
    head_dim: int  # the part of a head that is rotated
    theta: float = 10000.0
    linear_factor: float = 1.0
    llama3: Llama3Scaling | None = None
    yarn: Yarn | None = None
    listed_divisors: tuple[float, ...] = ()
    gain: float = 1.0

    @property
    def has_divisors(self) -> bool:
        """A GGUF file holds them as the tensor rope_freqs."""
        return bool(self.llama3 or self.listed_divisors)

    def apply(self, heads: Floats) -> Floats:
        sharpening = 1 + 0.1 * math.log(max(self.yarn.factor, 1)) if self.yarn else 1
        return rotate(heads, self.frequencies(), self.gain * sharpening)

    def gguf_keys(self) -> Keys:
        keys: Keys = {"rope.dimension_count": self.head_dim, "rope.freq_base": float(self.theta)}
        if self.yarn:
            keys["rope.scaling.type"], keys["rope.scaling.factor"] = "yarn", float(self.yarn.factor)
            keys["rope.scaling.original_context_length"] = self.yarn.original_context_length
        elif self.linear_factor != 1:
            keys["rope.scaling.type"], keys["rope.scaling.factor"] = "linear", float(self.linear_factor)
        if self.gain != 1:
            keys["rope.scaling.attn_factor"] = self.gain
        return keys

    def frequencies(self) -> NDArray[np.float64]:
        """Radians per position for each of a head's head_dim / 2 pairs, with any scaling applied."""
        return self._plain_frequencies() / self.divisors() / self.linear_factor * self._yarn_factors()

    def divisors(self) -> NDArray[np.float64]:
        """What Llama 3 scaling or LongRoPE divides each frequency by."""
        if self.listed_divisors:
            return np.array(self.listed_divisors, np.float64)
        frequencies, scaling = self._plain_frequencies(), self.llama3
        if scaling is None:
            return np.ones_like(frequencies)
        turns = scaling.original_context_length * frequencies / (2 * np.pi)
        bounds = [scaling.low_freq_factor, scaling.high_freq_factor]
        return np.asarray(1 / np.interp(turns, bounds, [1 / scaling.factor, 1]))

    def _yarn_factors(self) -> NDArray[np.float64] | float:
        if self.yarn is None:
            return 1.0
        turns = self.yarn.original_context_length / (2 * math.pi)  # of the first pair
        fast, slow = (
            self.head_dim / 2 * math.log(turns / beta, self.theta) for beta in (_BETA_FAST, _BETA_SLOW)
        )
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), self.head_dim - 1)
        slowed = ((np.arange(self.head_dim // 2) - first) / max(last - first, 0.001)).clip(0, 1)
        return np.asarray(1 - slowed + slowed / self.yarn.factor)

    def _plain_frequencies(self) -> NDArray[np.float64]:
        return self.theta ** (-np.arange(0, self.head_dim, 2, dtype=np.float64) / self.head_dim)


def read_rope(top: Section, head_dim: int, default_theta: float, kinds: tuple[str, ...]) -> Rope:
    """Transformers 5 moved rope_theta and rope_scaling into rope_parameters, and reads both spellings."""
    rope = top.section("rope_scaling" if top.unchecked("rope_scaling") else "rope_parameters")
    holders = [rope, top.section("rope_parameters"), top]
    theta = next((s.positive("rope_theta") for s in holders if s.has("rope_theta")), default_theta)
    kind = rope.choice("rope_type" if "rope_type" in rope.values else "type", kinds, "default")
    for key, value in rope.values.items():
        neutral = value is None or value == (_NEUTRAL | (_NEUTRAL_IN_YARN if kind == "yarn" else {})).get(key)
        if key not in ("rope_type", "type", "rope_theta", *_KEYS[kind]) and not neutral:
            raise rope.unsupported(key)
    if kind == "yarn":
        return Rope(head_dim, theta, yarn=_read_yarn(top, rope, theta))
    if kind == "longrope":
        return Rope(head_dim, theta, listed_divisors=_short_factors(top, rope, head_dim))
    numbers = [rope.positive(key) for key in _KEYS[kind]]
    if kind != "llama3":
        return Rope(head_dim, theta, numbers[0] if numbers else 1.0)
    numbers[-1] = top.positive("original_max_position_embeddings", numbers[-1])  # wins in transformers too
    scaling = Llama3Scaling(*numbers)
    if scaling.high_freq_factor <= scaling.low_freq_factor:
        raise rope.wrong("high_freq_factor", "above low_freq_factor")
    return Rope(head_dim, theta, llama3=scaling)


def read_gguf_rope(keys: Section, head_dim: int, context: int) -> Rope:
    rotated = keys.size("rope.dimension_count", head_dim, head_dim)
    if rotated % 2:
        raise keys.wrong("rope.dimension_count", "even")
    theta, gain = keys.positive("rope.freq_base", 10000), keys.positive("rope.scaling.attn_factor", 1)
    kind = keys.choice("rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    key = "rope.scaling.factor" if keys.has("rope.scaling.factor") else "rope.scale_linear"
    factor = keys.positive(key) if keys.unchecked(key) and kind != "none" else 1.0
    if kind != "yarn":
        return Rope(rotated, theta, factor, gain=gain)
    if theta <= 1:
        raise keys.wrong("rope.freq_base", "above 1")
    original = keys.size("rope.scaling.original_context_length", MAX_CONTEXT, context)
    return Rope(rotated, theta, yarn=Yarn(factor, original), gain=gain)


def _original_context(top: Section, rope: Section) -> int:
    key = "original_max_position_embeddings"
    holder = next((section for section in (top, rope) if section.has(key)), None)
    return holder.size(key, MAX_CONTEXT) if holder else top.size("max_position_embeddings", MAX_CONTEXT)


def _read_yarn(top: Section, rope: Section, theta: float) -> Yarn:
    if theta <= 1:
        raise (rope if rope.has("rope_theta") else top).wrong("rope_theta", "above 1")
    if rope.positive("factor") < 1:
        raise rope.wrong("factor", "at least 1")
    return Yarn(rope.positive("factor"), _original_context(top, rope))


def _short_factors(top: Section, rope: Section, head_dim: int) -> tuple[float, ...]:
    """Transformers changes to the long factors by the text's length, and llama.cpp by the context's."""
    if top.size("max_position_embeddings", MAX_CONTEXT) > _original_context(top, rope):
        raise rope.unsupported("long_factor", "use a GGUF file of this model instead")
    factors = rope.get("short_factor", list)
    if len(factors) != head_dim // 2 or not all(
        type(n) in (int, float) and 1e-30 < n < 1e30 for n in factors
    ):
        raise rope.wrong("short_factor", f"{head_dim // 2} positive numbers")
    return tuple(map(float, factors))
