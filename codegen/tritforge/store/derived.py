"""Files that a run makes of a model's own: its copy for a GPU, and its adapters as GGUF."""

import shutil
from contextlib import suppress
from pathlib import Path

from tritforge.checkpoint.locating import no_such_path
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Array, Header, read_header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.file_states import state_of
from tritforge.host.files import digest, file_crc, write_if_changed
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter

_NOT_ON_EVERY_GPU = {I2_S, *(row.type_id for row in FORMATS.values() if not row.on_every_gpu)}


def derived_folders(home: Home, model: Path) -> list[Path]:
    return [home.output(kind) / digest(model.resolve()) for kind in (Output.GPU_COPIES, Output.LORA_COPIES)]


def _contents(home: Home, files: list[Path]) -> str:
    """A name for what these files hold. They are read only if they have been touched since the last time."""
    note = home.output(Output.MODEL_CHECKS) / f"contents-{digest([file.absolute() for file in files])}"
    state = state_of(files)
    with suppress(OSError, ValueError):
        noted, contents = note.read_text("ascii").split()
        if noted == state:
            return contents
    contents = digest([(file.name, file.stat().st_size, file_crc(file)) for file in files])
    with suppress(OSError):  # a home that cannot be written can still run
        write_if_changed(note, f"{state} {contents}")
    return contents


def for_gpu(home: Home, model: Header, reporter: Reporter) -> Header:
    """The model in types that CUDA, Metal and Vulkan all multiply."""
    if not any(tensor.type_id in _NOT_ON_EVERY_GPU for tensor in model.tensors):
        return model
    folder = derived_folders(home, model.path)[0]
    copy = folder / f"{_contents(home, model.files)}-q2_0.gguf"
    if not copy.is_file():
        from tritforge.convert.conversion import convert_file  # slow to import

        shutil.rmtree(folder, ignore_errors=True)
        reporter.note(f"A GPU cannot compute {model.path.name}, so it gets the same weights as Q2_0.")
        convert_file(model.path, copy, quant="q2_0", reporter=reporter)
    return read_header(copy)


def adapter_file(home: Home, adapter: Path, model: Header, reporter: Reporter) -> Path:
    """A GGUF adapter as it is, or a PEFT adapter converted for this model."""
    if not adapter.exists():
        raise no_such_path(adapter)
    if adapter.is_file() and adapter.suffix.lower() not in (".json", ".safetensors"):
        if read_header(adapter).metadata.get("general.type") != "adapter":
            raise ModelError(f"{adapter} is not an adapter", remedy="give a GGUF adapter, or a PEFT folder")
        return adapter
    source = adapter if adapter.is_dir() else adapter.parent
    folder = derived_folders(home, model.path)[1] / digest(source.resolve())
    files = [file for file in sorted(source.glob("[Aa][Dd]*")) if file.is_file()]
    # Of the model, only its architecture and sizes bear on the conversion.
    own = (item for item in model.metadata.items() if item[0].startswith(f"{model.architecture}."))
    keys = {key: value for key, value in own if not isinstance(value, Array)}
    shapes = [(tensor.name, tensor.shape) for tensor in model.tensors]
    copy = folder / f"{digest(_contents(home, files), keys, shapes)}.gguf"
    if not copy.is_file():
        from tritforge.convert.adapter import convert_adapter  # slow to import

        shutil.rmtree(folder, ignore_errors=True)
        convert_adapter(source, model, copy, reporter)
    return copy
