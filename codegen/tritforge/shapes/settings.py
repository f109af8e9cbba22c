"""How a model wants to be run, and what is told of it before its download."""

from collections.abc import Mapping
from dataclasses import dataclass, field

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
"""How hard a model may think, in rising order. Few templates have them all."""


@dataclass(frozen=True)
class ModelSettings:
    name: str | None = None  # of the listed model, or None if no shape file lists it
    sampling: Mapping[str, float] = field(default_factory=dict)  # by a shape file's keys
    sampling_no_think: Mapping[str, float] = field(default_factory=dict)  # replaces those, key by key
    context: int | None = None  # of a conversation, in place of the usual
    thinks: bool = False  # it may reason at length, so its answers get no default limit
    effort: str | None = None  # None leaves it to the template
    tools: bool = False  # its published chat template takes them
    download: str | None = None  # what its first repository holds, if not the smallest of its types
    mmproj: str | None = None  # the file of its encoder of pictures
    mmproj_repo: str | None = None
