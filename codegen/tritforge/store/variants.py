"""Choosing one of a model's GGUF files, from nothing but their names and sizes."""

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tritforge.checkpoint import names
from tritforge.errors import ModelError, TritforgeError
from tritforge.formats.ggml_types import ID_OF_NAME
from tritforge.formats.layouts import GROUP_RIVALS
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.cpu import available_memory
from tritforge.host.progress import Reporter
from tritforge.runtime.footprint import BUFFERS, least_bytes, size_in_words
from tritforge.shapes.tiles import LAYOUTS

# The better kinds first. The ternary types with groups are one kind: the engine repacks them all alike.
_KINDS = {"i2_s": 0} | {name: 2 if row.binary else 1 for name, row in FORMATS.items()}
_ORDINARY = 3
_FLOAT = _ORDINARY + 1
_FLOATS = ("f16", "bf16", "f32")
_REFUSED = "stq1_0"
_SPELLINGS = {"q2_g64": "q2_0", "fp16": "f16", "fp32": "f32"}

_TYPE = re.compile(
    rf"(?<![a-z0-9])({'|'.join([*LAYOUTS, *FORMATS])}|q2_g64|(?:p|t|pt|st)?q\d_[01]"
    r"|i?q\d_[a-z]+(?:_(?:[sml]|xl))?|bf16|fp?(?:16|32))(?![a-z0-9])"
)
_ENDING = re.compile(r"(-00001-of-\d{5})?\.gguf$", re.IGNORECASE)
_COMPANION = re.compile(r"^mtp[-_.]|(?<![a-z])(dspark|dflash|eagle3|draft(er)?)(?![a-z])")
_CONTEXT_SHARE = 0.15  # of the weights: about what the cache of a long answer takes


@dataclass(frozen=True)
class Variant:
    files: tuple[str, ...]  # several for a split model
    nbytes: int
    tag: str  # the part of its name that tells it from the others
    type: str | None  # in lower case

    @property
    def name(self) -> str:
        return self.files[0]

    @property
    def kind(self) -> int:
        return _KINDS.get(self.type or "", _FLOAT if self.type in _FLOATS else _ORDINARY)

    @property
    def has_draft_block(self) -> bool:
        return "mtp" in self.tag.lower()

    @property
    def suits_workers(self) -> bool:
        """They repack nothing, so they would decode base 3 for each token, and they use no draft block."""
        row = FORMATS.get(self.type or "")
        return row is not None and row.layout == GROUP_RIVALS.wide and not self.has_draft_block

    @property
    def least_memory(self) -> int:
        return least_bytes(ID_OF_NAME.get(self.type or ""), self.nbytes) + BUFFERS

    @property
    def wanted_memory(self) -> int:
        return self.least_memory + int(self.nbytes * _CONTEXT_SHARE)


@dataclass(frozen=True)
class Offer:
    """The GGUF files of a repository or a folder."""

    place: str
    variants: Sequence[Variant]
    error: type[TritforgeError] = ModelError
    for_workers: bool = False  # which will run the file

    def matching(self, tag: str | None, quant: str | None = None) -> list[Variant]:
        """Those that were asked for, or else those that come into question. A tag overrules a type."""
        if tag:
            found, fault = self._tagged(tag.lower()), f"none is tagged {tag!r}"
        else:
            found, fault = self._typed(quant), f"none is {quant}"
        if not found:
            raise self._undecided(fault)
        if all(variant.type == _REFUSED for variant in found):
            raise ModelError(
                f"{found[0].name} of {self.place} is stored as STQ1_0, which only forks of llama.cpp read",
                remedy="use a file of this model in another type",
            )
        found = [variant for variant in found if variant.type != _REFUSED]
        # Floats are no stand-in for a quantised file, nor is that for the weights as they were trained.
        best = min(variant.kind for variant in found)
        worst = best if best == 0 else max(best, _ORDINARY - 1)
        found = [variant for variant in found if variant.kind <= worst]
        if len({_model_of(variant) for variant in found}) > 1:
            raise self._undecided("they are of several models")
        return found

    def choose(
        self, tag: str | None, quant: str | None, reporter: Reporter, present: Collection[str] = ()
    ) -> Variant:
        """The one to run. Files that are `present` come first, so that a choice outlasts its reasons."""
        found, free = self.matching(tag, quant), available_memory()
        here = [variant for variant in found if all(file in present for file in variant.files)]
        if self.for_workers and (suited := [variant for variant in here or found if variant.suits_workers]):
            chosen, why = _best(suited, sys.maxsize)[0], "which workers run fastest"
        else:
            chosen, why = _best(here or found, free)
        if len(found) == 1:
            why = "as asked" if tag or quant not in (None, "i2_s") else "the one that suits our kernels"
        elif 0 < len(here) < len(found):
            why = "which is here already"
        if others := [variant for variant in self.variants if variant != chosen]:
            reporter.note(
                f"Taking {chosen.name} ({size_in_words(chosen.nbytes)}), {why}. "
                f"For another file, name {self.place}:TAG with {_listed(others)}."
            )
        if chosen.least_memory > free and not (here or self.for_workers):
            reporter.warn(
                f"{chosen.name} needs {size_in_words(chosen.least_memory)} of memory and "
                f"{size_in_words(free)} is free, so it may not start; close other programs, choose a smaller "
                "model, or run it on workers"
            )
        return chosen

    def _tagged(self, tag: str) -> list[Variant]:
        def spellings(variant: Variant) -> tuple[str, ...]:
            return variant.tag.lower(), variant.name.lower(), _stem(variant.name).lower()

        if exact := [variant for variant in self.variants if tag in spellings(variant)]:
            return exact
        if _TYPE.fullmatch(tag):  # of the layers, and not of a head or a draft block
            return [variant for variant in self.variants if variant.type == _SPELLINGS.get(tag, tag)]
        words = re.compile(rf"(?<![a-z0-9]){re.escape(tag)}(?![a-z0-9])")
        return [variant for variant in self.variants if words.search(_stem(variant.name).lower())]

    def _typed(self, quant: str | None) -> list[Variant]:
        wanted = "i2_s" if quant is None or quant in LAYOUTS else quant
        label = re.compile(rf"(^|[._-])(?<!mtp.)(?<!head.){re.escape(wanted)}[.-]")
        if len(labelled := [variant for variant in self.variants if label.search(variant.name.lower())]) == 1:
            return labelled
        if len(self.variants) == 1 or quant in (None, "i2_s"):  # as the default, it stands for any that suits
            return list(self.variants)
        return [variant for variant in self.variants if variant.type == wanted]

    def _undecided(self, fault: str) -> TritforgeError:
        count = len(self.variants)
        return self.error(
            f"{self.place} has {count} GGUF file{'s' * (count > 1)}, and {fault}",
            remedy=f"name {self.place}:TAG with {_listed(self.variants)}",
        )


def find_variants(sizes: Mapping[str, int]) -> list[Variant]:
    """The models among these files, without what is published beside them."""
    firsts = sorted(names.gguf_names(name for name in sizes if "/" not in name))
    firsts = [name for name in firsts if not _is_companion(name.lower())] or firsts
    variants = []
    for name, tag in zip(firsts, _tags(list(map(_stem, firsts))), strict=True):
        stem, is_split, rest = name.partition("-00001-of-")
        part = re.compile(rf"{re.escape(stem)}-\d{{5}}-of-{re.escape(rest)}")
        files = sorted(filter(part.fullmatch, sizes)) if is_split else [name]
        variants.append(Variant(tuple(files), sum(sizes[file] for file in files), tag, _type_of(name)))
    return variants


def _best(variants: Sequence[Variant], free: int) -> tuple[Variant, str]:
    """And why it is."""
    has_pq2_0 = any(variant.type == "pq2_0" for variant in variants)

    def rank(variant: Variant) -> tuple[object, ...]:
        # A float head takes memory and time. PQ2_0 replaced the Q2_0 of the same size.
        float_head = bool(re.search(r"head.b?f16", variant.tag.lower()))
        replaced = has_pq2_0 and variant.type == "q2_0"
        size = -variant.nbytes if variant.kind == _ORDINARY else variant.nbytes  # there, more is truer
        wants_block = variant.kind < _ORDINARY  # only our kernels draft with it
        return variant.kind, float_head, variant.has_draft_block != wants_block, replaced, size

    # Each that is left is smaller than all the better ones, by more than their headers may differ.
    ranked: list[Variant] = []
    for variant in sorted(variants, key=rank):
        if not ranked or variant.nbytes * 1.01 < ranked[-1].nbytes:
            ranked.append(variant)
    memory = f"the {size_in_words(free)} of free memory"
    chosen = next((variant for variant in ranked if variant.wanted_memory <= free), None)
    if chosen is None:
        return ranked[-1], f"the smallest, since none leaves much of {memory}"
    if chosen.kind >= _ORDINARY:
        return chosen, f"the most precise that suits {memory}"
    if chosen != ranked[0]:
        return chosen, f"since {ranked[0].tag} would leave too little of {memory}"
    if chosen.has_draft_block and not all(variant.has_draft_block for variant in variants):
        return chosen, "whose draft block makes answers faster"
    return chosen, "the smallest of those with the same weights"


def _listed(variants: Sequence[Variant]) -> str:
    *most, last = (f"{variant.tag} ({size_in_words(variant.nbytes)})" for variant in variants)
    return f"{', '.join(most)} or {last}" if most else last


def _stem(name: str) -> str:
    return _ENDING.sub("", name)


def _tags(stems: Sequence[str]) -> list[str]:
    """Each name from its type on, or from the word in which the names differ if that comes earlier."""
    lowered = [stem.lower() for stem in stems]
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*lowered, strict=False))
    shared = "".join(letters[0] for letters in alike)
    types = [found.start() for found in map(_TYPE.search, lowered) if found and found.start() <= len(shared)]
    start = min(types, default=shared.rfind("-") + 1)
    return [stem[start:] or stem for stem in stems]


def _type_of(name: str) -> str | None:
    """A name may also give the type of a head, of a draft block, or of the file that it was made from."""
    found = [_SPELLINGS.get(word, word) for word in _TYPE.findall(name.lower())]
    if not found and re.search(r"1\.25.?bit", name.lower()):
        return _REFUSED
    return min(found, key=lambda word: (word not in _KINDS, word in _FLOATS), default=None)


def _is_companion(name: str) -> bool:
    # With a type, "imatrix" only tells how a model was quantised.
    return bool(_COMPANION.search(name)) or ("imatrix" in name and not _type_of(name))


def _model_of(variant: Variant) -> tuple[str, ...]:
    """The words of its name before the type."""
    words = re.findall(r"[a-z0-9]+", _TYPE.split(_stem(variant.name).lower())[0])
    return tuple(word for word in words if word not in ("mtp", "ud"))
