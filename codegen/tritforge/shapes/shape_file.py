"""One shape file, as validated records. docs/adding-a-model.md describes the format."""

import dataclasses
from collections.abc import Sequence
from dataclasses import MISSING, asdict, dataclass, replace
from pathlib import Path

from tritforge.architectures.base import Architecture
from tritforge.architectures.dimensions import LIMITS, Dimensions, Matmul
from tritforge.architectures.llama import LLAMA
from tritforge.architectures.registry import LISTABLE_BY_CLASS
from tritforge.architectures.rotation import MOST_BLOCK
from tritforge.formats.weight_formats import FORMATS, is_binary
from tritforge.shapes.fingerprint import Fingerprint, read_fingerprint
from tritforge.shapes.published import GATE_TYPES, I2_S, TABLE_TYPES, WEIGHT_TYPES, Published
from tritforge.shapes.settings_keys import SETTINGS_KEYS, GivenSettings, overridden, read_settings
from tritforge.shapes.tiles import (
    ALL_LAYOUTS,
    DIRECT,
    GROUP,
    GROUP_LAYOUTS,
    MOST_JOB_ROWS,
    MOST_JOB_TOKENS,
    MOST_PREFETCH,
    MOST_THREADS,
    MOST_TILE_TOKENS,
    OLD_TL_ROWS,
    ROW_STEP,
    TILE_ROWS,
    TOKEN_TABLE_ROWS,
    TOKEN_TABLE_TOKENS,
    TOKEN_TABLES,
    Tile,
    live_table_counts,
)
from tritforge.shapes.yaml_fields import Field, read_document
from tritforge.targets import ISAS

_NAME = r"[A-Za-z0-9][A-Za-z0-9._+-]{0,95}"
_ENCODER = rf"(?i:(?=.*mmproj){_NAME}\.gguf)"
_DERIVABLE = ("num_key_value_heads", "head_dim")
_PUBLISHED = ("weights", "embedding", "head", "rotation_block", "gates")
_OWN_DIMENSIONS = sorted(
    {key for each in LISTABLE_BY_CLASS.values() for key in each.dimensions_type.limits} - set(LIMITS)
)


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
    published: Published = dataclasses.field(default_factory=Published)
    low_bit_only: bool = False  # it gives `weights`, so a float file of its dimensions is another model
    settings: GivenSettings = dataclasses.field(default_factory=dict, hash=False)
    fingerprint: Fingerprint | None = None
    mmproj: str | None = None  # the file of its encoder of pictures, in its repositories

    @property
    def matmuls(self) -> tuple[Matmul, ...]:
        return self.architecture.matmuls(self.dimensions, head=self.published.low_bit_head)

    @property
    def layouts(self) -> tuple[str, ...]:
        return self.published.layouts


def read_shape_file(path: Path) -> list[ListedModel]:
    fields = read_document(path).mapping(["family", "models"], SETTINGS_KEYS)
    family, settings = _name(fields["family"]), read_settings(fields)
    models = [_model(entry, family, settings) for entry in fields["models"].items("a list of models")]
    if not models:
        fields["models"].expected("at least one model")
    return models


def _name(field: Field) -> str:
    return field.text(_NAME, "a name of letters, digits and . _ + -")


def _model(entry: Field, family: str, family_settings: GivenSettings) -> ListedModel:
    required = ["name", *(key for key in LIMITS if key not in _DERIVABLE)]
    optional = [*_DERIVABLE, "repos", "architectures", "tie_word_embeddings", *_PUBLISHED, "tiles"]
    optional += [*SETTINGS_KEYS, "mmproj"]
    optional.append("fingerprint")
    fields = entry.mapping(required, [*optional, *_OWN_DIMENSIONS])
    architecture: Architecture = LLAMA
    if "architectures" in fields:
        (named,) = fields["architectures"].items("a list of one class", 1)
        architecture = LISTABLE_BY_CLASS[named.one_of(LISTABLE_BY_CLASS)]
    for key in _OWN_DIMENSIONS:
        if key in fields and key not in architecture.dimensions_type.limits:
            fields[key].fail(
                f"{architecture.class_names[0]} has no such size", "remove it, or set architectures"
            )
    own = [size for size in dataclasses.fields(architecture.dimensions_type) if size.name not in LIMITS]
    entry.mapping(
        [*required, *(size.name for size in own if size.default is MISSING)], [*optional, *_OWN_DIMENSIONS]
    )

    dimensions = _dimensions(fields, architecture.dimensions_type)
    repos = fields["repos"].items("a list of hub ids") if "repos" in fields else []
    tied = architecture.embeds or ("tie_word_embeddings" in fields and fields["tie_word_embeddings"].flag())
    model = ListedModel(
        name=_name(fields["name"]),
        family=family,
        path=entry.path,
        place=entry.place,
        repos=tuple(repo.text(f"{_NAME}/{_NAME}", "a hub id, ORG/NAME") for repo in repos),
        dimensions=dimensions,
        architecture=architecture,
        tied=tied,
        tiles=(),
        published=_published(fields, tied),
        low_bit_only="weights" in fields,
        settings=overridden(family_settings, read_settings(fields)),
        mmproj=fields["mmproj"].text(_ENCODER, "a .gguf file's name with mmproj in it, and no folder")
        if "mmproj" in fields
        else None,
    )
    _check_widths(fields, model)
    if "fingerprint" in fields:
        model = replace(model, fingerprint=read_fingerprint(fields["fingerprint"], dimensions.vocab_size))
    return replace(model, tiles=read_tiles(fields["tiles"], model.matmuls)) if "tiles" in fields else model


def _dimensions(fields: dict[str, Field], kind: type[Dimensions]) -> Dimensions:
    sizes = {key: fields[key].number(most) for key, most in kind.limits.items() if key in fields}
    heads = sizes["num_attention_heads"]
    sizes.setdefault("num_key_value_heads", heads)
    dimensions = kind(**{"head_dim": sizes["hidden_size"] // heads} | sizes)
    if conflict := dimensions.conflict():
        key, expected = conflict
        if key in fields:
            fields[key].expected(expected)
        replace(fields["name"], key=key).fail("missing", f"give {expected}")
    if "head_dim" not in sizes and sizes["hidden_size"] % heads:
        fields["hidden_size"].expected(
            f"a multiple of num_attention_heads ({heads}), or a head_dim beside it"
        )
    return dimensions


def _published(fields: dict[str, Field], tied: bool) -> Published:
    def choice(field: Field, choices: Sequence[str]) -> str:
        """In any letter case, since files' names have them in capitals."""
        return field.text(f"(?i:{'|'.join(choices)})", f"one of {', '.join(choices)}").lower()

    weights: tuple[str, ...] = (I2_S,)
    if "weights" in fields:
        weights = tuple(choice(each, WEIGHT_TYPES) for each in fields["weights"].items("a list of types"))
        if not weights or (len(weights) > 1 and (I2_S in weights or any(map(is_binary, weights)))):
            fields["weights"].expected(
                "i2_s alone, a 1-bit type alone, or ternary types with a scale for each group"
            )
    for key in _PUBLISHED[1:]:
        if key in fields and I2_S in weights:
            fields[key].fail(
                "expected only beside weights with a scale for each group", "remove it, or set weights"
            )
    embedding, head = (
        choice(fields[key], TABLE_TYPES) if key in fields else None for key in ("embedding", "head")
    )
    if tied and head not in (None, embedding):
        fields["head"].expected("the embedding's type, to which it is tied")
    block = fields["rotation_block"].number(MOST_BLOCK) if "rotation_block" in fields else None
    if block and block & block - 1:
        fields["rotation_block"].expected("a power of two")
    gates = choice(fields["gates"], GATE_TYPES) if "gates" in fields else None
    return Published(weights, embedding, embedding if tied else head, block, gates)


def _check_widths(fields: dict[str, Field], model: ListedModel) -> None:
    steps = {
        "weights": max(
            (FORMATS[name].block_weights for name in model.published.weights if name != I2_S), default=1
        ),
        "rotation_block": model.published.rotation_block or 1,
    }
    for key, step in steps.items():
        for shape in model.matmuls if step > 1 else ():
            if shape.k % step:
                fields[key].fail(
                    f"needs rows of a multiple of {step} weights, and the matrix {shape} has {shape.k}",
                    "correct it or the dimensions",
                )


def read_tiles(field: Field, shapes: Sequence[Matmul]) -> tuple[Tile, ...]:
    tiles: dict[object, Tile] = {}
    for entry in field.items("a list of tiles"):
        tile = _tile(entry, shapes)
        if tiles.setdefault((tile.subject, tile.from_tokens, tile.to_tokens, tile.threads), tile) is not tile:
            entry.fail(
                "a tile above has the same kernel, isa, shape, threads and batch sizes", "remove one of them"
            )
    return tuple(tiles.values())


def tile_fields(tile: Tile) -> dict[str, object]:
    """A tile as a shape file spells it."""
    return {key: value for key, value in asdict(tile).items() if value is not None} | {
        "shape": list(tile.shape)
    }


def _tile(entry: Field, shapes: Sequence[Matmul]) -> Tile:
    fields = entry.mapping(
        ["kernel", "isa", "shape", "rows", "tokens"],
        [
            "from_tokens",
            "to_tokens",
            "threads",
            "method",
            "live_tables",
            "job_rows",
            "job_tokens",
            "job_columns",
            "prefetch",
            "tuned_on",
        ],
    )
    kernel = fields["kernel"].one_of(ALL_LAYOUTS)
    shape = Matmul(*(size.number(1 << 23) for size in fields["shape"].items("[rows, columns]", 2)))
    if shape not in shapes:
        own = ", ".join(str(list(matmul)) for matmul in shapes)
        fields["shape"].fail(f"expected one of this model's own matrices, {own}, found {list(shape)}")

    method = fields["method"].one_of([DIRECT, TOKEN_TABLES]) if "method" in fields else None
    tables = method == TOKEN_TABLES
    if "live_tables" in fields and not tables:
        fields["live_tables"].fail(f"expected only beside method: {TOKEN_TABLES}", "remove it, or set method")
    if "job_columns" in fields and kernel in GROUP_LAYOUTS:
        fields["job_columns"].fail(
            "a row's groups are added in order, so its columns cannot be cut", "remove it"
        )
    heights = (*TILE_ROWS, OLD_TL_ROWS) if kernel in ("tl1", "tl2") else TILE_ROWS
    tokens = (
        int(fields["tokens"].one_of(TOKEN_TABLE_TOKENS))
        if tables
        else fields["tokens"].number(MOST_TILE_TOKENS)
    )

    def optional(key: str, most: int, step: int = 1) -> int | None:
        return fields[key].number(most, step) if key in fields else None

    start = optional("from_tokens", MOST_JOB_TOKENS) or (tokens if tables else min(tokens, 2))
    end = optional("to_tokens", MOST_JOB_TOKENS)
    if end and end < start:
        fields["to_tokens"].expected(f"at least from_tokens ({start})")

    return Tile(
        kernel=kernel,
        isa=fields["isa"].one_of(sorted(ISAS)),
        shape=shape,
        from_tokens=start,
        to_tokens=end,
        threads=optional("threads", MOST_THREADS),
        rows=int(fields["rows"].one_of(TOKEN_TABLE_ROWS if tables else heights)),
        tokens=tokens,
        method=method,
        live_tables=int(fields["live_tables"].one_of(live_table_counts(kernel)))
        if "live_tables" in fields
        else None,
        prefetch=optional("prefetch", MOST_PREFETCH, 128),
        job_rows=optional("job_rows", MOST_JOB_ROWS, ROW_STEP),
        job_tokens=optional("job_tokens", MOST_JOB_TOKENS),
        job_columns=optional("job_columns", 1 << 23, GROUP),
        tuned_on=fields["tuned_on"].text(r"[ -~]{1,120}", "a CPU's name") if "tuned_on" in fields else None,
    )
