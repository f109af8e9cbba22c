"""One shape file, as validated records. docs/adding-a-model.md describes the format."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import LIMITS, Dimensions, Matmul
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.registry import BY_CLASS
from tritforge.shapes.tiles import (
    LAYOUTS,
    MOST_JOB_ROWS,
    MOST_JOB_TOKENS,
    MOST_TILE_TOKENS,
    ROW_STEP,
    TILE_ROWS,
    TOKEN_TABLE_ROWS,
    TOKEN_TABLE_TOKENS,
    TOKEN_TABLES,
    Tile,
)
from tritforge.shapes.yaml_fields import Field, read_document
from tritforge.targets import ISAS

_NAME = r"[A-Za-z0-9][A-Za-z0-9._+-]{0,95}"
_DERIVABLE = ("num_key_value_heads", "head_dim")


@dataclass(frozen=True)
class ListedModel:
    name: str
    family: str
    path: Path
    place: str  # file and line
    repos: tuple[str, ...]
    dimensions: Dimensions
    architecture: Architecture
    tied: bool
    tiles: tuple[Tile, ...]

    @property
    def matmuls(self) -> tuple[Matmul, ...]:
        return self.architecture.matmuls(self.dimensions)


def read_shape_file(path: Path) -> list[ListedModel]:
    fields = read_document(path).mapping(["family", "models"])
    family = _name(fields["family"])
    models = [_model(entry, family) for entry in fields["models"].items("a list of models")]
    if not models:
        fields["models"].expected("at least one model")
    return models


def _name(field: Field) -> str:
    return field.text(_NAME, "a name of letters, digits and . _ + -")


def _model(entry: Field, family: str) -> ListedModel:
    fields = entry.mapping(
        ["name", *(key for key in LIMITS if key not in _DERIVABLE)],
        [*_DERIVABLE, "repos", "architectures", "tie_word_embeddings", "tiles"],
    )
    dimensions = _dimensions(fields)
    repos = fields["repos"].items("a list of hub ids") if "repos" in fields else []
    architecture: Architecture = LLAMA
    if "architectures" in fields:
        architecture = BY_CLASS[fields["architectures"].items("a list of one class", 1)[0].one_of(BY_CLASS)]
    return ListedModel(
        name=_name(fields["name"]),
        family=family,
        path=entry.path,
        place=entry.place,
        repos=tuple(repo.text(f"{_NAME}/{_NAME}", "a hub id, ORG/NAME") for repo in repos),
        dimensions=dimensions,
        architecture=architecture,
        tied="tie_word_embeddings" in fields and fields["tie_word_embeddings"].flag(),
        tiles=read_tiles(fields["tiles"], architecture.matmuls(dimensions)) if "tiles" in fields else (),
    )


def _dimensions(fields: dict[str, Field]) -> Dimensions:
    sizes = {key: fields[key].number(most) for key, most in LIMITS.items() if key in fields}
    heads = sizes["num_attention_heads"]
    if heads % sizes.setdefault("num_key_value_heads", heads):
        fields["num_key_value_heads"].expected(f"a divisor of num_attention_heads ({heads})")
    if "head_dim" not in sizes and sizes["hidden_size"] % heads:
        fields["hidden_size"].expected(
            f"a multiple of num_attention_heads ({heads}), or a head_dim beside it"
        )
    sizes.setdefault("head_dim", sizes["hidden_size"] // heads)
    return Dimensions(**sizes)


def read_tiles(field: Field, shapes: Sequence[Matmul]) -> tuple[Tile, ...]:
    tiles: dict[object, Tile] = {}
    for entry in field.items("a list of tiles"):
        tile = _tile(entry, shapes)
        if tiles.setdefault((tile.subject, tile.from_tokens, tile.to_tokens), tile) is not tile:
            entry.fail("a tile above has the same kernel, isa, shape and batch sizes", "remove one of them")
    return tuple(tiles.values())


def tile_fields(tile: Tile) -> dict[str, object]:
    """A tile as a shape file spells it."""
    return {key: value for key, value in asdict(tile).items() if value is not None} | {
        "shape": list(tile.shape)
    }


def _tile(entry: Field, shapes: Sequence[Matmul]) -> Tile:
    fields = entry.mapping(
        ["kernel", "isa", "shape", "rows", "tokens"],
        ["from_tokens", "to_tokens", "method", "job_rows", "job_tokens", "tuned_on"],
    )
    kernel = fields["kernel"].one_of(LAYOUTS)
    shape = Matmul(*(size.number(1 << 23) for size in fields["shape"].items("[rows, columns]", 2)))
    if shape not in shapes:
        own = ", ".join(str(list(matmul)) for matmul in shapes)
        fields["shape"].fail(f"expected one of this model's own matrices, {own}, found {list(shape)}")

    method = fields["method"].one_of([TOKEN_TABLES]) if "method" in fields else None
    if method and kernel != "i2_s":
        fields["kernel"].expected(f"i2_s beside method: {method}")
    tokens = (
        int(fields["tokens"].one_of(TOKEN_TABLE_TOKENS))
        if method
        else fields["tokens"].number(MOST_TILE_TOKENS)
    )

    def optional(key: str, most: int, step: int = 1) -> int | None:
        return fields[key].number(most, step) if key in fields else None

    start = optional("from_tokens", MOST_JOB_TOKENS) or (tokens if method else min(tokens, 2))
    end = optional("to_tokens", MOST_JOB_TOKENS)
    if end and end < start:
        fields["to_tokens"].expected(f"at least from_tokens ({start})")

    return Tile(
        kernel=kernel,
        isa=fields["isa"].one_of(sorted(ISAS)),
        shape=shape,
        from_tokens=start,
        to_tokens=end,
        rows=int(fields["rows"].one_of(TOKEN_TABLE_ROWS if method else TILE_ROWS[kernel])),
        tokens=tokens,
        method=method,
        job_rows=optional("job_rows", MOST_JOB_ROWS, ROW_STEP),
        job_tokens=optional("job_tokens", MOST_JOB_TOKENS),
        tuned_on=fields["tuned_on"].text(r"[ -~]{1,120}", "a CPU's name") if "tuned_on" in fields else None,
    )
