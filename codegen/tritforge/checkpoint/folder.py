"""Opening a checkpoint with the reader of its format."""

from pathlib import Path

from tritforge.checkpoint import llama2c, names
from tritforge.checkpoint.huggingface import read_huggingface
from tritforge.checkpoint.locating import llama2c_files, locate
from tritforge.checkpoint.records import Checkpoint
from tritforge.errors import ModelError


def read_checkpoint(path: Path, *, ternarize: bool = False) -> Checkpoint:
    """Open a Hugging Face or llama2.c checkpoint, reading headers and a sample of the weights.

    `ternarize` takes unmarked float weights for the latent weights of ternary training.
    """
    path = locate(path)
    if path.is_file():
        return llama2c.read_llama2c(path, ternarize=ternarize)
    files = names.list_files(path)
    if names.weight_names(files):
        return read_huggingface(path, ternarize=ternarize)
    match llama2c_files(files):
        case [only]:
            return llama2c.read_llama2c(only, ternarize=ternarize)
        case [first, second, *_]:
            raise ModelError(
                f"{path} holds several models ({first.name}, {second.name})", remedy="name one file"
            )
    if names.gguf_names(files):
        raise ModelError(
            f"{path} holds a GGUF file but not its checkpoint", remedy="give the checkpoint's folder"
        )
    if names.INDEX in files:
        return read_huggingface(path, ternarize=ternarize)  # which names the missing shard
    raise names.no_weights(str(path), (file.name for file in files.values()))
