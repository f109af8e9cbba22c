"""The normalizers and pre-tokenizers of tokenizer.json, reduced to the engine's few operations."""

from tritforge.convert.vocabulary.dialects import RUST_WORD, from_fancy_regex, literal_pattern
from tritforge.convert.vocabulary.records import BYTE_LEVEL, SPACE_MARK, Stage, unsupported
from tritforge.formats.json_section import Section

MAX_STAGES = 64

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The engine has the very sets that the Punctuation and Digits stages use, which are not \p{P} and \p{N}.
PUNCTUATION = r"\p{Punctuation8}"
DIGIT = r"\p{Numeric}"

_BEHAVIOURS = ("Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext")


def read_stages(top: Section) -> tuple[list[Stage], list[Stage]]:
    """The normalizers and the pre-tokenizers."""
    normalizers = [stage for step in top.steps("normalizer", "normalizers") for stage in _normalizer(step)]
    # Format 2.0 moves the rewriting out of the pre-tokenizers, to just before and after them.
    rewrites = [stage for step in top.steps("piece_normalizer", "normalizers") for stage in _rewrite(step)]
    splits = [stage for step in top.steps("pre_tokenizer", "pretokenizers") for stage in _pre_tokenizer(step)]
    pre_tokenizers = rewrites + splits
    if top.section("model").get("byte_level", bool, False) and BYTE_LEVEL not in normalizers + pre_tokenizers:
        pre_tokenizers.append(BYTE_LEVEL)
    if len(normalizers + pre_tokenizers) > MAX_STAGES:
        raise unsupported(top.path, f"more than {MAX_STAGES} stages")
    return normalizers, pre_tokenizers


def _normalizer(step: Section) -> list[Stage]:
    match step.get("type", str):
        case "NFC":
            return [Stage("nfc")]
        case "Prepend":
            return [Stage("prepend", step.get("prepend", str), "always")]
        case "Replace":
            return [Stage("replace", _pattern(step), step.get("content", str))]
        case "Strip":
            sides = {"strip_left": r"\A\s+", "strip_right": r"\s+\z"}
            return [Stage("replace", pattern) for side, pattern in sides.items() if step.get(side, bool)]
        case other:
            raise unsupported(step.path, f"the normalizer {other[:40]!r}")


def _rewrite(step: Section) -> list[Stage]:
    match step.get("type", str), step.get("whitespace_match", str, "only_space"):
        case "PrefixSpace", _:
            return [Stage("ensure_prefix", " ", "always")]
        case "Metaspace", "only_space":
            return _metaspace(step, step.get("prepend", str, "always"))
        case other, spaces:
            raise unsupported(step.path, f"the piece normalizer {other[:40]!r} on {spaces[:40]!r}")


def _pre_tokenizer(step: Section) -> list[Stage]:
    match step.get("type", str):
        case "Split":
            inverted = step.get("invert", bool, False)
            return [Stage("split_inverted" if inverted else "split", _pattern(step), _behaviour(step))]
        case "ByteLevel":
            prefix = [Stage("ensure_prefix", " ", "always")] if step.get("add_prefix_space", bool) else []
            words = [Stage("split", GPT2_WORDS, "Isolated")] if step.get("use_regex", bool, True) else []
            return [*prefix, *words, BYTE_LEVEL]
        case "Digits":
            return [
                Stage("split", DIGIT, "Isolated" if step.get("individual_digits", bool) else "Contiguous")
            ]
        case "Punctuation":
            return [Stage("split", PUNCTUATION, _behaviour(step))]
        case "Metaspace":
            older_scheme = "always" if step.get("add_prefix_space", bool, True) else "never"
            stages = _metaspace(step, step.get("prepend_scheme", str, older_scheme))
            return stages + [Stage("split", SPACE_MARK, "MergedWithNext")] * step.get("split", bool, True)
        case "Whitespace":
            return [Stage("split_inverted", rf"{RUST_WORD}+|[^{RUST_WORD}\s]+", "Removed")]
        case "WhitespaceSplit":
            return [Stage("split", r"\s", "Removed")]
        case "CharDelimiterSplit":
            return [Stage("split", literal_pattern(step.get("delimiter", str)), "Removed")]
        case "BertPreTokenizer":
            return [Stage("split", r"\s", "Removed"), Stage("split", PUNCTUATION, "Isolated")]
        case other:
            raise unsupported(step.path, f"the pre-tokenizer {other[:40]!r}")


def _metaspace(step: Section, scheme: str) -> list[Stage]:
    # llama.cpp turns only this one character back into a space.
    if step.get("replacement", str) != SPACE_MARK:
        raise unsupported(step.path, f"a Metaspace replacement other than {SPACE_MARK}")
    if scheme not in ("always", "first", "never"):
        raise unsupported(step.path, f"the Metaspace scheme {scheme[:40]!r}")
    prefix = [] if scheme == "never" else [Stage("ensure_prefix", SPACE_MARK, scheme)]
    return [Stage("replace", " ", SPACE_MARK), *prefix]


def _behaviour(step: Section) -> str:
    behaviour = step.get("behavior", str, "Isolated")
    if behaviour not in _BEHAVIOURS:
        raise unsupported(step.path, f"the split behaviour {behaviour[:40]!r}")
    return behaviour


def _pattern(step: Section) -> str:
    pattern = step.section("pattern")
    if pattern.has("String"):
        return literal_pattern(pattern.get("String", str))
    if not isinstance(pattern.values.get("Regex"), dict):
        return pattern.get("Regex", str)
    regex = pattern.section("Regex")
    syntax = regex.get("syntax", str)
    if syntax not in ("oniguruma", "fancy_regex"):
        raise unsupported(step.path, f"the pattern syntax {syntax[:40]!r}")
    source = regex.get("pattern", str)
    return from_fancy_regex(source, step.path) if syntax == "fancy_regex" else source
