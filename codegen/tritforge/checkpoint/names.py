"""The names of a model folder's files, in any letter case."""

import re
from collections.abc import Iterable
from pathlib import Path

from tritforge.errors import ModelError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
SHARD = re.compile(r"model-\d+-of-(\d+)\.safetensors", re.IGNORECASE)
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
TEMPLATE_FOLDER = "additional_chat_templates"
ADAPTER_CONFIG = "adapter_config.json"
_ROTATION = "hadamard_packing.json"
_PICKLE = re.compile(r"pytorch_model.*\.bin|(model|consolidated|ckpt).*\.(pt|pth|ckpt|pkl)", re.IGNORECASE)
_LATER_GGUF_PART = re.compile(r"-(?!00001)\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)


def list_files(folder: Path) -> dict[str, Path]:
    """The folder's visible files by lower-case name. Links are kept as links: a hub cache names only them."""
    try:
        paths = sorted(
            path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir()
        )
    except OSError as error:
        raise ModelError(
            f"cannot read the folder {folder}: {error.strerror}", remedy="check the path"
        ) from error
    return {path.name.lower(): path for path in paths}


def named_templates(folder: Path) -> dict[str, Path]:
    """The chat templates that transformers saves beside the default one, by their names."""
    inner = [path for path in folder.iterdir() if path.name.lower() == TEMPLATE_FOLDER and path.is_dir()]
    files = list_files(inner[0]).values() if inner else ()
    return {path.stem: path for path in files if path.suffix.lower() == ".jinja"}


def weight_names(names: Iterable[str]) -> list[str]:
    """The safetensors files that hold the model, leaving out an optimizer's, an adapter's and the like."""
    candidates = [name for name in names if name.lower().endswith(".safetensors")]
    return (
        [name for name in candidates if name.lower() == WEIGHTS]
        or [name for name in candidates if SHARD.fullmatch(name)]
        or [name for name in candidates if not name.lower().startswith(("adapter", "optimizer"))]
    )


def has_all_weights(names: Iterable[str]) -> bool:
    """As far as their names tell."""
    weights = weight_names(names)
    shard = SHARD.fullmatch(weights[0]) if weights else None
    return len(weights) == int(shard[1]) if shard else bool(weights)


def checkpoint_files(folder: Path) -> list[Path]:
    """The files of a Hugging Face folder that bear on its conversion."""
    files = list_files(folder)
    wanted = (CONFIG, INDEX, ADAPTER_CONFIG, *TOKENIZER_FILES, *weight_names(files))
    return [*(files[name] for name in wanted if name in files), *named_templates(folder).values()]


def refuse_adapter(place: str, names: Iterable[str]) -> None:
    """Transformers applies an adapter that lies beside the weights, so they alone are another model."""
    if any(name.lower() == ADAPTER_CONFIG for name in names):
        raise ModelError(
            f"{place} holds an adapter ({ADAPTER_CONFIG}) beside its weights, which cannot be converted",
            remedy="for the weights alone, use a copy of the folder without the adapter's files",
        )


def refuse_rotation(place: str, names: Iterable[str]) -> None:
    """Nothing but this file shows that the weights expect rotated inputs."""
    if any(name.lower() == _ROTATION for name in names):
        raise ModelError(
            f"{place} holds weights with a Hadamard rotation ({_ROTATION}), which cannot be converted",
            remedy="use a GGUF file of this model instead",
        )


def gguf_names(names: Iterable[str]) -> list[str]:
    """The GGUF files that can be started: a split model counts by its first part."""
    return [
        name
        for name in names
        if name.lower().endswith(".gguf")
        and "mmproj" not in name.lower()
        and not _LATER_GGUF_PART.search(name)
    ]


def encoder_names(names: Iterable[str]) -> list[str]:
    """The GGUF files that hold an encoder of pictures."""
    return [name for name in names if re.fullmatch(r"(?!\.).*mmproj.*\.gguf", name.lower())]


def no_weights(place: str, names: Iterable[str]) -> ModelError:
    """Explain a folder or repository that has no weights which can be read."""
    names = list(names)
    if pickled := [name for name in names if _PICKLE.fullmatch(name)]:
        return pickled_weights(place, pickled[0])
    if any(name.lower() == ADAPTER_CONFIG for name in names):
        return ModelError(
            f"{place} holds an adapter, not a model",
            remedy="run its base model, and give this folder to --lora",
        )
    return ModelError(
        f"{place} holds no model: no .safetensors, .gguf or llama2.c .bin file",
        remedy="give the place that has them",
    )


def pickled_weights(place: str, name: str) -> ModelError:
    return ModelError(
        f"{place} has only pickled weights ({name}), which can run code when loaded",
        remedy="if you trust them, load the model in transformers and call save_pretrained() to get "
        "safetensors",
    )
