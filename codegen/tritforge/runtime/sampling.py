"""How tokens are chosen, and whose settings count: a request's, a flag's, a variable's or the model's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from tritforge.formats.gguf_header import Header
from tritforge.shapes.settings import ModelSettings

MOST_TEMPERATURE = 1e30  # llama.cpp divides float32 logits by it


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Named as in a request to llama-server. None leaves a setting to whoever comes next."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    dry_multiplier: float | None = None
    xtc_probability: float | None = None
    typical_p: float | None = None
    seed: int | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Sampling":
        return cls(**{name: settings[name] for name in NAMES if name in settings})

    def given(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def over(self, other: "Sampling") -> "Sampling":
        return Sampling.of(other.given() | self.given())


NAMES = tuple(each.name for each in fields(Sampling))
WHOLE_NUMBERS = ("top_k", "seed")

# With any other values, these can put another token before the most likely one.
_NEUTRAL = Sampling(
    repeat_penalty=1.0,
    presence_penalty=0.0,
    frequency_penalty=0.0,
    dry_multiplier=0.0,
    xtc_probability=0.0,
    typical_p=1.0,
)
USUAL = Sampling(temperature=0.8, top_k=40, top_p=0.95, min_p=0.05).over(_NEUTRAL)  # llama.cpp's
GREEDY = Sampling(temperature=0.0)

FILE_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repeat_penalty": "penalty_repeat",
    "xtc_probability": "xtc_probability",
}
"""The settings that a GGUF file can hold, after `general.sampling.`."""


@dataclass(frozen=True, kw_only=True)
class SamplingDefaults:
    """What a run gives a request that does not say, from the strongest voice to the weakest."""

    flags: Sampling = field(default_factory=Sampling)
    variables: Sampling = field(default_factory=Sampling)
    no_think: Sampling = field(default_factory=Sampling)  # a file's keys are those for thinking
    file: Sampling = field(default_factory=Sampling)
    shape_file: Sampling = field(default_factory=Sampling)

    @classmethod
    def of(
        cls, header: Header, settings: ModelSettings, flags: Sampling, variables: Sampling
    ) -> "SamplingDefaults":
        own = {name: header.metadata.get(f"general.sampling.{key}") for name, key in FILE_KEYS.items()}
        sound = {
            name: int(value) if name in WHOLE_NUMBERS else float(f"{value:.7g}")  # a float32's digits
            for name, value in own.items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        return cls(
            flags=flags,
            variables=variables,
            no_think=Sampling.of(settings.sampling_no_think),
            file=Sampling.of(sound),
            shape_file=Sampling.of(settings.sampling),
        )

    def resolve(self, asked: Sampling, *, think: bool, prefer_greedy: bool = False) -> Sampling:
        """`prefer_greedy` overrules the model's temperature, but not one that the user has given."""
        layers = [asked, self.flags, self.variables]
        if prefer_greedy:
            layers.append(GREEDY)
        if not think:
            layers.append(self.no_think)
        return _merged([*layers, self.file, self.shape_file, USUAL])


def _merged(layers: Sequence[Sampling]) -> Sampling:
    """Whoever asks for temperature 0 gets the most likely token, whatever a weaker voice would penalise."""
    merged = Sampling()
    for layer in layers:
        merged = merged.over(layer)
        if merged.temperature == 0:
            merged = merged.over(_NEUTRAL)
    return merged
