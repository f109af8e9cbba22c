"""The files in which sentence-transformers says how a model's states become an embedding."""

from pathlib import Path

from tritforge.checkpoint.config import MAX_CONFIG_BYTES
from tritforge.errors import ModelError
from tritforge.formats.json_section import Section

_LAST_TOKEN = "pooling_mode_lasttoken"
_REMEDY = "use a GGUF file of this model instead"


def check_pooling(folder: Path) -> None:
    """Refuse anything but the last token's state, which is also what a folder without these files means."""
    for module in sorted(path for path in folder.glob("[0-9]*_*") if path.is_dir()):
        kind = module.name.partition("_")[2].lower()
        if kind == "dense":
            raise ModelError(
                f"{module} is a further layer after the pooling, which cannot be converted", remedy=_REMEDY
            )
        if kind == "pooling" and (module / "config.json").is_file():
            settings = Section.read(module / "config.json", MAX_CONFIG_BYTES)
            for key, value in settings.values.items():
                if key.startswith("pooling_mode") and value and key != _LAST_TOKEN and value != "lasttoken":
                    raise settings.unsupported(key, _REMEDY)
