"""A checkpoint's own generation settings, under the keys from which llama.cpp takes its defaults."""

from pathlib import Path

import gguf

from tritforge.checkpoint.names import list_files
from tritforge.convert.vocabulary.records import MAX_SETTINGS_BYTES
from tritforge.formats.jsonfile import read_json

# transformers' name: llama.cpp's, and the least and most that make sense.
_FOR_SAMPLING = {
    "temperature": ("temp", 0, 100),
    "top_k": ("top_k", 0, 1 << 30),
    "top_p": ("top_p", 1e-6, 1),
    "min_p": ("min_p", 0, 1),
}
_ALWAYS = {"repetition_penalty": ("penalty_repeat", 0.01, 100)}


def write_sampling(writer: gguf.GGUFWriter, folder: Path) -> None:
    """They are only defaults, so one that makes no sense is left out."""
    file = list_files(folder).get("generation_config.json")
    settings = read_json(file, MAX_SETTINGS_BYTES) if file else {}
    for name, (key, least, most) in (_ALWAYS | (_FOR_SAMPLING if settings.get("do_sample") else {})).items():
        if type(value := settings.get(name, "")) in (int, float) and least <= value <= most:
            if name == "top_k":
                writer.add_int32(f"general.sampling.{key}", int(value))
            else:
                writer.add_float32(f"general.sampling.{key}", value)
