"""Reading llama.cpp's own flags and variables, where they set something that a `Run` holds."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from tritforge.errors import EngineError
from tritforge.runtime.sampling import WHOLE_NUMBERS, Sampling

SAMPLING_FLAGS = {
    "temperature": ("--temp", "--temperature"),
    "top_k": ("--top-k",),
    "top_p": ("--top-p",),
    "min_p": ("--min-p",),
    "repeat_penalty": ("--repeat-penalty",),
    "presence_penalty": ("--presence-penalty",),
    "frequency_penalty": ("--frequency-penalty",),
    "dry_multiplier": ("--dry-multiplier",),
    "xtc_probability": ("--xtc-probability",),
    "typical_p": ("--typical", "--typical-p"),
    "seed": ("-s", "--seed"),
}
GRAMMAR_FLAGS = ("--grammar", "--grammar-file")
_HAVE_VARIABLES = (
    *("temperature", "top_k", "top_p", "min_p"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)
ON, OFF = ("on", "enabled", "true", "1"), ("off", "disabled", "false", "0")


def spelled(word: str) -> str:
    """llama.cpp takes underscores for the dashes of a long flag."""
    return word.replace("_", "-") if word.startswith("--") else word


def value_of(names: Collection[str], words: Sequence[str]) -> str | None:
    """The last value that is given to a flag, which is the one that llama.cpp uses."""
    given = [value for flag, value in pairwise(words) if spelled(flag) in names]
    return given[-1] if given else None


def take_values(names: Collection[str], words: list[str]) -> list[str]:
    """Take a flag out of the words each time that it is given, and return its values."""
    values = []
    while found := [at for at, word in enumerate(words[:-1]) if spelled(word) in names]:
        values.append(words[found[0] + 1])
        del words[found[0] : found[0] + 2]
    return values


def take_value(names: Collection[str], words: list[str]) -> str | None:
    """`value_of`, which also takes the flag and its values out of the words."""
    values = take_values(names, words)
    return values[-1] if values else None


def take_switch(on: Collection[str], off: Collection[str], words: list[str]) -> bool | None:
    """Take both forms of a switch out of the words. The last one counts."""
    switches = [word for word in words if spelled(word) in (*on, *off)]
    words[:] = [word for word in words if word not in switches]
    return spelled(switches[-1]) in on if switches else None


def sampling_variables(environment: Mapping[str, str]) -> Sampling:
    names = {name: f"LLAMA_ARG_{name.upper()}" for name in _HAVE_VARIABLES}
    return Sampling.of(
        {name: _number(name, key, environment[key]) for name, key in names.items() if key in environment}
    )


def think_variable(environment: Mapping[str, str]) -> bool:
    return environment.get("LLAMA_ARG_REASONING") not in OFF


def budget_variable(environment: Mapping[str, str]) -> int:
    variable = "LLAMA_ARG_THINK_BUDGET"
    return int(_number("think_budget", variable, environment.get(variable, "-1")))


def _number(name: str, variable: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := int(text) if name in WHOLE_NUMBERS else float(text)):
            return value
    raise EngineError(f"{variable} is {text[:40]!r}, which is not a number", remedy="correct it or unset it")
