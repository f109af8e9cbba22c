"""The bundled model. Its copy goes where a download would, and is an ordinary model from then on."""

import shutil
from pathlib import Path

from tritforge.convert.recipe import converted_files
from tritforge.host.files import replacing
from tritforge.host.locking import locked
from tritforge.host.paths import BUNDLED_MODEL, Home
from tritforge.host.progress import SILENT


def bundled_folder(home: Home) -> Path:
    return home.models / BUNDLED_MODEL.name


def copy_bundled(home: Home) -> Path:
    folder = bundled_folder(home)
    for file in sorted(BUNDLED_MODEL.iterdir()):
        if file.suffix in (".json", ".safetensors") and not (folder / file.name).exists():
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
    return folder


def converted_bundled(home: Home) -> Path:
    """Its folder with a GGUF file in it, for the commands that set nothing up. That needs no compiler."""
    if not converted_files(bundled_folder(home)):
        from tritforge.convert.preparing import Conversion, prepare  # slow to import

        with locked(home.lock, lambda: None):
            prepare(copy_bundled(home), Conversion(reuse=True), SILENT)
    return bundled_folder(home)
