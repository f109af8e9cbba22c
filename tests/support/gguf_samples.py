"""GGUF files as other programs write them, and ways to look into ours."""

from contextlib import contextmanager

import gguf
import numpy as np

from tritforge.formats import groups, i2s
from tritforge.formats.ggml_types import I2_S
from tritforge.formats.gguf_header import Array, read_header
from tritforge.host.progress import Reporter

SPLIT_KEY_TYPES = {
    "split.no": gguf.GGUFValueType.UINT16,
    "split.count": gguf.GGUFValueType.UINT16,
    "split.tensors.count": gguf.GGUFValueType.INT32,
}


class Recorder(Reporter):
    def __init__(self):
        self.notes, self.warnings, self.progress = [], [], []

    @contextmanager
    def step(self, title):
        yield lambda done, total: self.progress.append((done, total))

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)


def tensor_bytes(path):
    data = path.read_bytes()
    return {t.name: data[t.offset : t.offset + t.nbytes] for t in read_header(path).tensors}


def tensor_types(path):
    return {tensor.name: tensor.type_name for tensor in read_header(path).tensors}


def metadata(path):
    values = read_header(path).metadata
    return {key: value.values() if isinstance(value, Array) else value for key, value in values.items()}


def decoded(path):
    """Every tensor as floats. The gguf package decodes the types that it can."""
    stored, tensors = tensor_bytes(path), {}
    for tensor in read_header(path).tensors:
        raw = np.frombuffer(stored[tensor.name], np.uint8)
        if tensor.type_id == I2_S:
            tensors[tensor.name] = i2s.unpack(raw[:-32], *tensor.shape) * raw[-32:-28].view("<f4")
        elif tensor.type_name in ("Q1_0", "Q2_0", "PQ2_0", "PTQ1_0"):
            rows = groups.BY_TYPE_ID[tensor.type_id].decode(raw, tensor.shape[-1])
            tensors[tensor.name] = rows.reshape(tensor.shape)
        else:
            tensors[tensor.name] = gguf.dequantize(raw, tensor.type_id).reshape(tensor.shape)
    return tensors


def write_gguf(path, architecture, values, tensors, alignment=None):
    """`tensors` maps each name to its shape, type id and bytes, which are written unchecked."""
    writer = gguf.GGUFWriter(path, architecture)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in values.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, SPLIT_KEY_TYPES.get(key, kind))
    for name, (shape, type_id, data) in tensors.items():
        writer.add_tensor_info(name, shape, np.dtype(np.int8), len(data), type_id)
    path.parent.mkdir(parents=True, exist_ok=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for _, _, data in tensors.values():
        writer.write_tensor_data(np.frombuffer(data, np.uint8))
    writer.close()
    return path


def republish(ours, path, *, architecture=None, changes=None):
    """Copy one of our files without the keys that bitnet.cpp does not write. A change to None drops a key."""
    header, stored = read_header(ours), tensor_bytes(ours)
    architecture = architecture or header.architecture
    values = {
        key.replace(f"{header.architecture}.", f"{architecture}."): value
        for key, value in metadata(ours).items()
        if "tritforge" not in key and not key.endswith(("general.architecture", "hidden_activation"))
    } | (changes or {})
    tensors = {t.name: (t.shape, t.type_id, stored[t.name]) for t in header.tensors}
    return write_gguf(path, architecture, {k: v for k, v in values.items() if v is not None}, tensors)


def with_arm_layout(ours, path):
    """As bitnet.cpp's quantiser writes it on ARM: byte j of 16 holds weights j, j + 16, j + 32 and j + 48."""
    data = bytearray(republish(ours, path).read_bytes())
    for tensor in read_header(path).tensors:
        if tensor.type_id == I2_S:
            span = slice(tensor.offset, tensor.offset + tensor.nbytes - 32)
            codes = (i2s.unpack(np.frombuffer(data[span], np.uint8), *tensor.shape) + 1).reshape(-1, 4, 16)
            data[span] = (codes * [[64], [16], [4], [1]]).sum(axis=1).astype(np.uint8).tobytes()
    path.write_bytes(data)
    return path


def split(ours, stem):
    """Two parts, as llama-gguf-split writes them. The first has the metadata and no ternary tensor."""
    header, stored = read_header(ours), tensor_bytes(ours)
    values = {
        k: v for k, v in metadata(ours).items() if k not in ("general.architecture", "tritforge.checksum")
    }
    tensors = [(t.name, (t.shape, t.type_id, stored[t.name])) for t in header.tensors]
    return [
        write_gguf(
            stem.with_name(f"{stem.name}-0000{number + 1}-of-00002.gguf"),
            header.architecture,
            own | {"split.no": number, "split.count": 2, "split.tensors.count": len(tensors)},
            dict(part),
        )
        for number, (own, part) in enumerate([(values, tensors[:2]), ({}, tensors[2:])])
    ]
