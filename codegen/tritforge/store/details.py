"""What `list` and `show` tell of a model."""

import math
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from tritforge.architectures.dimensions import Matmul
from tritforge.checkpoint import names
from tritforge.convert.model import projection_type
from tritforge.convert.options import layout_of
from tritforge.convert.recipe import recipe_of
from tritforge.errors import ModelError, TritforgeError
from tritforge.formats.ggml_types import I2_S, LAYOUT_OF_TYPE
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runtime.engine_flags import sampling_variables
from tritforge.runtime.sampling import FILE_KEYS, Sampling, SamplingDefaults
from tritforge.runtime.sizing import run_sizes
from tritforge.runtime.traits import embeds, trained_tokens
from tritforge.shapes.settings import ModelSettings
from tritforge.store import hub
from tritforge.store.built_shapes import shape_folders
from tritforge.store.encoders import find_encoder
from tritforge.store.inventory import Stored
from tritforge.store.last_model import Selection, last_use, recall
from tritforge.store.layout_choice import known_kernel
from tritforge.store.model_settings import model_settings
from tritforge.store.naming import resolve


def usable_name(home: Home, model: Stored) -> str:
    """Its short name, unless that means something else, and then its path."""
    with suppress(TritforgeError):
        if (meant := resolve(home, model.name, shape_folders(home)).stored()) and meant.samefile(model.path):
            return model.name
    return advice.shown(model.path)


def type_of(header: Header) -> str:
    held = next((t.type_name for t in header.tensors if t.type_id == projection_type(header)), "unknown")
    return recipe.quant if (recipe := recipe_of(header)) else held.lower()


def summary(home: Home, model: Stored) -> dict[str, Any]:
    used = max(filter(None, (last_use(home, file) for file in model.ggufs)), default=None)
    default = recall(home)
    return {
        "name": usable_name(home, model),
        "path": str(model.path.absolute()),
        "repo": hub.origin(model.path),
        "types": list(dict.fromkeys(map(_type_of_file, model.ggufs))),
        "encoders": names.encoder_names(file.name for file in model.files),
        "bytes": sum(file.stat().st_size for file in model.files),
        "last_used": used and datetime.fromtimestamp(used).astimezone().isoformat(timespec="seconds"),
        "default": default in model.selections,
    }


def _type_of_file(file: Path) -> str:
    try:
        return type_of(read_header(file))
    except ModelError:
        return "damaged"


def details(home: Home, selection: Selection, header: Header) -> dict[str, Any]:
    settings = model_settings(home, header)
    template = str(header.metadata.get("tokenizer.chat_template", ""))
    can = {
        "embed": embeds(header),
        "complete": not embeds(header),
        "chat": bool(template) and not embeds(header),
    }
    can |= {"think": settings.thinks, "tools": "tools" in template}
    encoder = find_encoder(home, header, settings)
    can["see"] = encoder is not None
    return {
        "file": str(header.path.absolute()),
        "repo": hub.origin(header.path.parent),
        "bytes": header.file_bytes,
        "architecture": header.architecture,
        "parameters": sum(math.prod(tensor.shape) for tensor in header.tensors),
        "type": type_of(header),
        "kernels": layout_of(header, known_kernel(home, header, selection)) or "llama.cpp",
        "matrices": _matrices(header),
        "trained_context": trained_tokens(header),
        "default_context": run_sizes(header, settings).context,
        "can": [name for name, able in can.items() if able],
        "encoder": encoder
        and {"file": str(encoder.path), "bytes": encoder.nbytes or None, "present": encoder.path.is_file()},
        "sampling": {} if embeds(header) else _sampling(header, settings),
        "chat_template": template or None,
    }


def _matrices(header: Header) -> list[Matmul]:
    """Those that our kernels multiply in the layers, as rows and columns."""
    ours = (t for t in header.tensors if t.type_id == I2_S or t.type_id in LAYOUT_OF_TYPE)
    return list(
        dict.fromkeys(Matmul(*t.shape[-2:]) for t in ours if t.name.startswith("blk.") and t.shape[1:])
    )


def _sampling(header: Header, settings: ModelSettings) -> dict[str, float]:
    """The temperature, and whatever else the model sets, named as in a file's keys."""
    defaults = SamplingDefaults.of(header, settings, Sampling(), sampling_variables(os.environ))
    named = {"temperature", *defaults.file.given(), *defaults.shape_file.given()}
    used = defaults.resolve(Sampling(), think=True).given()
    return {FILE_KEYS.get(name, name): value for name, value in used.items() if name in named}
