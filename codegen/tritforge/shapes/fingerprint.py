"""A model's fingerprint: what a few prompts gave on its real file, as somebody has published it."""

from dataclasses import dataclass

from tritforge.shapes.yaml_fields import Field

_MOST_PROMPTS, _MOST_TOKENS, _MOST_BYTES = 16, 64, 1 << 44
_LEAST_LOGPROB = -100


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: tuple[int, ...]
    # For each next token, the likeliest ids with their log probabilities. The text goes on with the first.
    steps: tuple[tuple[tuple[int, float], ...], ...]


@dataclass(frozen=True)
class Fingerprint:
    source: str
    files: tuple[tuple[int, str], ...]  # the size and SHA-256 of each file that holds these very weights
    mean_tolerance: float
    worst_tolerance: float
    prompts: tuple[Prompt, ...]


def read_fingerprint(field: Field, vocab_size: int) -> Fingerprint:
    fields = field.mapping(["source", "files", "tolerance", "prompts"])
    tolerance = fields["tolerance"].mapping(["mean", "worst"])
    return Fingerprint(
        source=fields["source"].text(r"[^\x00-\x1f]{1,300}", "a line that credits who published the outputs"),
        files=tuple(map(_file, _some(fields["files"], "files", _MOST_PROMPTS))),
        mean_tolerance=tolerance["mean"].real(0, 10),
        worst_tolerance=tolerance["worst"].real(0, 10),
        prompts=tuple(
            _prompt(each, vocab_size) for each in _some(fields["prompts"], "prompts", _MOST_PROMPTS)
        ),
    )


def _some(field: Field, what: str, most: int) -> list[Field]:
    expected = f"a list of 1 to {most} {what}"
    items = field.items(expected)
    if not 0 < len(items) <= most:
        field.expected(expected)
    return items


def _file(entry: Field) -> tuple[int, str]:
    fields = entry.mapping(["bytes", "sha256"])
    sha256 = fields["sha256"].text("[0-9a-fA-F]{64}", "64 hexadecimal digits")
    return fields["bytes"].number(_MOST_BYTES), sha256.lower()


def _prompt(entry: Field, vocab_size: int) -> Prompt:
    def token(field: Field) -> int:
        return int(field.real(0, vocab_size - 1, whole=True))

    def choice(field: Field) -> tuple[int, float]:
        id_, logprob = field.items("[token id, log probability]", 2)
        return token(id_), logprob.real(_LEAST_LOGPROB, 0)

    fields = entry.mapping(["text", "ids", "steps"])
    return Prompt(
        text=fields["text"].text(r"(?s).{1,2000}", "a text of at most 2000 characters"),
        ids=tuple(map(token, _some(fields["ids"], "token ids", _MOST_TOKENS))),
        steps=tuple(
            tuple(map(choice, _some(step, "pairs of a token id and its log probability", _MOST_TOKENS)))
            for step in _some(fields["steps"], "steps", _MOST_TOKENS)
        ),
    )
