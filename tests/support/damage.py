"""Model files with wrong bytes in their weights."""

import os

from tritforge.formats.gguf_header import read_header


def damaged_copy(model, path, name="blk.3.ffn_up.weight", at=99, data=b"\x57"):
    """By default, with one code that no ternary weight has."""
    content = bytearray(model.read_bytes())
    at += next(tensor.offset for tensor in read_header(model).tensors if tensor.name == name)
    content[at : at + len(data)] = data
    path.write_bytes(content)
    return path


def edit_in_place(path, offset, data=b"edit"):
    """The file keeps its size, its inode and the times that a program can set."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
