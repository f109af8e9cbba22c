"""Files that a run makes of a model's own: its copy for a GPU, and its adapters as GGUF."""

import shutil
from pathlib import Path

from tritforge.checkpoint.locating import no_such_path
from tritforge.errors import ModelError
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Header, read_header
from tritforge.formats.weight_formats import FORMATS
from tritforge.host.files import digest
from tritforge.host.outputs import Output
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter

_NOT_ON_EVERY_GPU = {I2_S, *(row.type_id for row in FORMATS.values() if not row.on_every_gpu)}


def derived_folders(home: Home, model: Path) -> list[Path]:
    return [home.output(kind) / digest(model.resolve()) for kind in (Output.GPU_COPIES, Output.LORA_COPIES)]


def _state(files: list[Path]) -> str:
    return digest([(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def for_gpu(home: Home, model: Header, reporter: Reporter) -> Header:
    """The model in types that CUDA, Metal and Vulkan all multiply."""
    if not any(tensor.type_id in _NOT_ON_EVERY_GPU for tensor in model.tensors):
        return model
    folder = derived_folders(home, model.path)[0]
    copy = folder / f"{_state(model.files)}-q2_0.gguf"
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
    copy = folder / f"{_state([*model.files, *sorted(source.glob('[Aa][Dd]*'))])}.gguf"
    if not copy.is_file():
        from tritforge.convert.adapter import convert_adapter  # slow to import

        shutil.rmtree(folder, ignore_errors=True)
        convert_adapter(source, model, copy, reporter)
    return copy
