"""The keys of a shape file that give ModelSettings, for one model or for all of the file's."""

from collections.abc import Mapping
from typing import Any

from tritforge.architectures.dimensions import LIMITS, MAX_CONTEXT
from tritforge.shapes.published import WEIGHT_TYPES
from tritforge.shapes.settings import EFFORTS
from tritforge.shapes.yaml_fields import Field

GivenSettings = Mapping[str, Any]
"""Some of the fields of ModelSettings: those that were given."""

_SAMPLINGS = ("sampling", "sampling_no_think")
SETTINGS_KEYS = (*_SAMPLINGS, "context", "thinks", "effort", "tools", "download")
_DOWNLOADS = ("packed", "f16", "f32", *WEIGHT_TYPES)

_RANGES = {
    "temperature": (0, 10),
    "top_k": (0, LIMITS["vocab_size"]),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "repeat_penalty": (0.1, 10),
    "presence_penalty": (-10, 10),
}


def read_settings(fields: Mapping[str, Field]) -> GivenSettings:
    given: dict[str, Any] = {key: _sampling(fields[key]) for key in _SAMPLINGS if key in fields}
    if "context" in fields:
        given["context"] = fields["context"].number(MAX_CONTEXT)
    given |= {key: fields[key].flag() for key in ("thinks", "tools") if key in fields}
    if "effort" in fields:
        given["effort"] = fields["effort"].one_of(EFFORTS)
    if "download" in fields:
        given["download"] = fields["download"].one_of(_DOWNLOADS)
    return given


def _sampling(field: Field) -> dict[str, float]:
    return {
        key: value.real(*_RANGES[key], whole=key == "top_k")
        for key, value in field.mapping([], list(_RANGES)).items()
    }


def overridden(base: GivenSettings, own: GivenSettings) -> GivenSettings:
    """Key by key, also within a sampling."""
    return {**base, **own, **{key: base[key] | own[key] for key in _SAMPLINGS if key in base and key in own}}
