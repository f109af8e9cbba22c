"""Small tokenizers of every supported kind, seeded text to try them on, and a way into the engine."""

import ctypes
import json
import random
import struct
from functools import cache

import gguf
import numpy as np

from tritforge.convert.vocabulary import read_vocabulary, template_trial, write_vocabulary
from tritforge.convert.vocabulary.template_sandbox import answer
from tritforge.verify.engine_vocabulary import EngineVocabulary, find_library

MARK = "\u2581"

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def byte_level(use_regex=False, add_prefix_space=False):
    return {
        "type": "ByteLevel",
        "add_prefix_space": add_prefix_space,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def metaspace(scheme, split):
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": split}


def added(content, *switches):
    names = ("special", "lstrip", "rstrip", "single_word", "normalized")
    return {"content": content, **{name: name in switches for name in names}}


DIGITS = {"type": "Digits", "individual_digits": True}
PUNCTUATION = {"type": "Punctuation", "behavior": "Contiguous"}
LLAMA2_NORMALIZER = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Prepend", "prepend": MARK},
        {"type": "Replace", "pattern": {"String": " "}, "content": MARK},
    ],
}
PLAIN_ADDED = (added("<s>", "special"), added("</s>", "special"), added("<turn>", "special"), added("ACME_X"))
FLAGGED_ADDED = (
    *PLAIN_ADDED,
    added("<left>", "special", "lstrip"),
    added("<right>", "rstrip"),
    added("<both>", "special", "lstrip", "rstrip", "normalized"),
    added("word_x", "single_word"),
    added("ACME_XY"),
    added("_XYZ"),
    added("caf\xe9 noir", "normalized"),
)
SPACE_RUNS = (added(" " * 2), added(" " * 8))

# Arguments for tokenizer_json().
PIPELINES = {
    "llama3": {
        "steps": [split(LLAMA3), byte_level()],
        "ignore_merges": True,
        "bos": True,
        "extra": FLAGGED_ADDED,
    },
    "gpt2": {"steps": [byte_level(True)], "extra": PLAIN_ADDED + SPACE_RUNS},
    "gpt2-prefix-space": {"steps": [byte_level(True, True)], "extra": FLAGGED_ADDED},
    "smollm2": {"steps": [DIGITS, byte_level(True)]},
    "command-r": {"steps": [DIGITS, byte_level(True)], "normalizer": {"type": "NFC"}, "extra": FLAGGED_ADDED},
    "falcon3": {"steps": [PUNCTUATION, byte_level(True), DIGITS], "extra": (*PLAIN_ADDED, added("\n"))},
    "falcon-e": {"steps": [PUNCTUATION, split(TEKKEN), byte_level(), split("[0-9]")]},
    "sentencepiece-legacy": {
        "pieces": True,
        "normalizer": LLAMA2_NORMALIZER,
        "bos": True,
        "extra": FLAGGED_ADDED,
    },
    "sentencepiece-first": {"pieces": True, "steps": [metaspace("first", False)], "extra": FLAGGED_ADDED},
    "sentencepiece-split": {"pieces": True, "steps": [metaspace("always", True)], "byte_fallback": False},
}

# Characters are from Unicode 8 or earlier, on which all releases of the tokenizers package agree.
_WORDS = (
    "the The THE quick Sentence camelCase HTTPServer iPhone snake_case don't I'LL we've he'S '\u017f 'd a I",
    "0 7 42 123 2000 1234567 3.14 1,000 \xb2 \xbd \u0663\u0664 \u0967 \u2167 \uff11",
    ". , ! ?! ... ### () {}; => ** // /* \\ _ - $ + < > ^ ` | ~ @ # % & ' \"",
    "\u201c \u2014 \u3002 \xa3 \u20ac \xa9",
    "def f(x): x[i]+=1; return</a> #include 0xFF https://a.b/c?d=e",
    "\xe9 e\u0301 caf\xe9 cafe\u0301 noir \xc9cole Stra\xdfe",
    "\u01c5a \u02b0 \u0130 \u212a \ufb01 a\u0323\u0307",
    "\u041c\u0438\u0440 \u039f\u03b4\u03cc\u03c2 \u0633\u0644\u0627\u0645 \u05e9\u05dc \u0939\u093f\u0902",
    "\u65e5\u672c \u3072\u3089 \u30ab\u30fc \ud55c\uae00 \u1112\u1161\u11ab \u0e44\u0e17\u0e22 \U00020000",
    "\U0001f642 \U0001f469\u200d\U0001f4bb \U0001f44d\U0001f3fd \u2764\ufe0f \U0001f1eb\U0001f1f7",
    "\u2581 \u0120",
)
_SPACES = [" "] * 8 + [
    "  ",
    "   ",
    " " * 9,
    "\n",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    " \n ",
    "\xa0",
    "\u3000",
    "\u2028",
]
_ODD = ["\0", "\x0b", "\x1c", "\x7f", "\x85", "\xad", "\u200b", "\ufeff", "\ufffd", "\ue000", "\U0010ffff"]


def random_texts(count, seed, added_texts=()):
    rng = random.Random(seed)
    pools = [line.split(" ") for line in _WORDS] + [_SPACES] * 4 + [_ODD]
    if added_texts:
        pools += [list(added_texts), [text[:-1] for text in added_texts] + ["YZ", "<0x41>", "[PAD1990]"]]
    return [
        "".join(
            rng.choice(rng.choice(pools)) * rng.choice((1, 1, 1, 1, 2, 5)) for _ in range(rng.randrange(14))
        )
        for _ in range(count)
    ]


_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = {byte: chr(256 + at) for at, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
BYTE_ALPHABET = [_SHIFTED.get(byte, chr(byte)) for byte in range(256)]


@cache
def train(pieces):
    """Tokens and merges, by plain BPE, since tokenizers 1.0 has no trainer.

    The text is not split first. So merges cross every kind of boundary, and a wrong split changes the ids.
    """
    corpus = "".join(random_texts(1200, seed=0))
    if pieces:
        corpus = "".join(
            c for c in corpus.replace(" ", MARK) if c not in "\0\u672c\U0001f642~"
        )  # left unknown
        tokens = sorted(set(corpus))
    else:
        corpus, tokens = "".join(BYTE_ALPHABET[byte] for byte in corpus.encode()), list(BYTE_ALPHABET)
    ids = {token: index for index, token in enumerate(tokens)}
    symbols, merges = np.array([ids[c] for c in corpus]), []
    while len(merges) < 1200:
        pairs, counts = np.unique(symbols[:-1] << 16 | symbols[1:], return_counts=True)
        for pair in pairs[np.argsort(-counts, kind="stable")[:40]]:
            left, right = divmod(int(pair), 1 << 16)
            places = np.flatnonzero((symbols[:-1] == left) & (symbols[1:] == right))
            places = places[np.diff(places, prepend=-2) > 1]
            merges.append((tokens[left], tokens[right]))
            if "".join(merges[-1]) not in tokens:
                tokens.append("".join(merges[-1]))
            symbols[places] = tokens.index("".join(merges[-1]))
            symbols = np.delete(symbols, places + 1)
    return tokens, list(dict.fromkeys(merges))


def tokenizer_json(
    steps=(),
    normalizer=None,
    extra=PLAIN_ADDED,
    pieces=False,
    bos=False,
    ignore_merges=False,
    byte_fallback=True,
):
    tokens, merges = train(pieces)
    if pieces:
        tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256) if byte_fallback), *tokens]
    else:
        tokens = [*tokens, "\u0120quickquick", "Sentence" * 2]  # no merge leads to these
    vocab = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    ids = dict(vocab)
    added_tokens = [{"id": ids.setdefault(token["content"], len(ids)), **token} for token in extra]
    first, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [first, text],
        "pair": [first, text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [ids.get("<s>")], "tokens": ["<s>"]}},
    }
    return {
        "version": "1.0",
        "added_tokens": added_tokens,
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)} if steps else None,
        "post_processor": template if bos else None,
        "decoder": {"type": "ByteFallback"} if pieces else byte_level(),
        "model": {
            "type": "BPE",
            "unk_token": "<unk>" if pieces else None,
            "fuse_unk": pieces,
            "byte_fallback": pieces and byte_fallback,
            "ignore_merges": ignore_merges,
            "vocab": vocab,
            "merges": [list(merge) for merge in merges],
        },
    }


def id_of(source, text):
    return ({token["content"]: token["id"] for token in source["added_tokens"]} | source["model"]["vocab"])[
        text
    ]


def save(folder, **files):
    """Write each keyword as a JSON file of that name."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content), encoding="utf-8")
    return folder


def write_gguf(path, vocabulary, edit=lambda metadata: None):
    """A file with a vocabulary and no weights. `edit` may change the metadata first."""
    writer = gguf.GGUFWriter(path, "llama")
    write_vocabulary(writer, vocabulary)
    edit(writer.kv_data[0])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert(folder, rows=2000, **files):
    return write_gguf(folder / "vocabulary.gguf", read_vocabulary(save(folder, **files), rows))


def render_in_this_process(monkeypatch):
    """Spares each chat template the start of a Python, and with it the limits on time and memory."""
    monkeypatch.setattr(template_trial, "_ask_sandbox", cache(lambda text: answer(**json.loads(text))))


def drop_pipeline(metadata):
    """Leave only the keys that stock llama.cpp reads."""
    for key in [key for key in metadata if key.startswith("tokenizer.tritforge.")]:
        del metadata[key]


def protobuf(*fields):
    """A message from (number, value) pairs."""

    def varint(value):
        value %= 1 << 64
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def encode(number, value):
        if isinstance(value, bytes):
            return varint(number * 8 + 2) + varint(len(value)) + value
        if isinstance(value, float):
            return varint(number * 8 + 5) + struct.pack("<f", value)
        return varint(number * 8) + varint(value)

    return b"".join(encode(*field) for field in fields)


def scored_pieces():
    """(text, score, type) in the order of a Llama vocabulary."""
    reserved = [("<unk>", 0.0, 2), ("<s>", 0.0, 3), ("</s>", 0.0, 3)]
    learnt = [(text, -float(rank), 1) for rank, text in enumerate(train(True)[0])]
    return reserved + [(f"<0x{byte:02X}>", 0.0, 6) for byte in range(256)] + learnt


def sentencepiece_model(trainer=((3, 2),), normalizer=((4, 0),), count=None):
    pieces = scored_pieces()[:count]
    entries = [protobuf((1, text.encode()), (2, score), (3, kind)) for text, score, kind in pieces]
    return protobuf(*((1, entry) for entry in entries), (2, protobuf(*trainer)), (3, protobuf(*normalizer)))


def llama2c_tokenizer(raw_bytes=False, count=None):
    entries = [struct.pack("<I", 64)]
    for index, (text, score, kind) in enumerate(scored_pieces()[:count]):
        text = f"\n{text}\n" if kind == 3 else chr(index - 3) if kind == 6 and raw_bytes else text
        data = text.replace(MARK, " ").encode()
        entries.append(struct.pack("<fI", score, len(data)) + data)
    return b"".join(entries)


class Engine(EngineVocabulary):
    """The engine's vocabulary, with the calls that only tests need."""

    def __init__(self, bin_dir, gguf_path):
        super().__init__(find_library(bin_dir), gguf_path)
        self.size = self.library.llama_vocab_n_tokens(self.handle)

    def ids(self, text, **switches):
        return self.tokenize(text.encode(), **switches)

    def printed(self, ids, special=False):
        """The bytes that generating these tokens shows."""
        buffer = ctypes.create_string_buffer(1 << 14)
        piece = self.library.llama_token_to_piece
        return b"".join(buffer[: piece(self.handle, token, buffer, len(buffer), 0, special)] for token in ids)

    def stops(self):
        self.library.llama_vocab_is_eog.restype = ctypes.c_bool
        return {token for token in range(self.size) if self.library.llama_vocab_is_eog(self.handle, token)}

    def suppressed(self):
        call, count = self.library.llama_vocab_get_suppress_tokens, ctypes.c_int32()
        call.restype = ctypes.POINTER(ctypes.c_int32)
        return call(self.handle, ctypes.byref(count))[: count.value]
