"""Rewrite unicode_ranges.inc by asking the tokenizers package (1.0 or later) what each class matches.

llama.cpp's own tables know only the major categories, and Python's follow the interpreter's version.
"""

import json
import sys
import textwrap
from itertools import groupby
from pathlib import Path

import tokenizers

# Cs and Cn are absent: no text holds a surrogate, and the unassigned characters are what remains.
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Co"
SCRIPTS = "Arabic Cyrillic Devanagari Greek Han Hangul Hebrew Hiragana Katakana Khmer Lao Latin Myanmar Thai"
CHARACTERS = "".join(chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code <= 0xDFFF)


def compile_tokenizer(vocabulary: list[str], **parts: object) -> tokenizers.CompiledTokenizer:
    ids = {token: index for index, token in enumerate(vocabulary)}
    model = {"type": "BPE", "vocab": ids, "merges": [], "unk_token": vocabulary[0], "fuse_unk": True}
    source = {"version": "1.0", "added_tokens": [], "model": model, **parts}
    return tokenizers.Tokenizer.from_str(json.dumps(source)).compile()


def members(pattern: str) -> str:
    keep_matches = {"type": "Replace", "pattern": {"Regex": f"[^{pattern}]"}, "content": ""}
    blocks = [CHARACTERS[start : start + 4096] for start in range(0, len(CHARACTERS), 4096)]
    return compile_tokenizer(blocks, decoder=keep_matches).decode(list(range(len(blocks))))


def delimiters(stage: dict[str, object]) -> str:
    """Digits and Punctuation use no pattern, and each has a Unicode version of its own."""
    tokenizer = compile_tokenizer(["<unk>"], pre_tokenizer=stage)
    # Unknown characters fuse into one token, unless a split has parted them.
    encodings = tokenizer.encode_batch([f"x{character}" for character in CHARACTERS])
    return "".join(character for character, ids in zip(CHARACTERS, encodings, strict=True) if len(ids) == 2)


def entry(name: str, characters: str) -> str:
    ranges = []
    for _, run in groupby(enumerate(map(ord, characters)), lambda pair: pair[1] - pair[0]):
        first, *rest = (code for _, code in run)
        ranges.append(f"{first:x}-{rest[-1]:x}" if rest else f"{first:x}")
    lines = textwrap.wrap(" ".join(ranges), 110, break_on_hyphens=False)
    return f'{{"{name}",\n' + "\n".join(f' "{line} "' for line in lines) + "},\n"


def main() -> None:
    classes = {name: members(rf"\p{{{name}}}") for name in f"{CATEGORIES} {SCRIPTS}".split()}
    classes |= {"Space": members(r"\s"), "Word": members(r"\w")}
    classes["Numeric"] = delimiters({"type": "Digits", "individual_digits": True})
    classes["Punctuation8"] = delimiters({"type": "Punctuation", "behavior": "Contiguous"})
    header = f"// Written by {Path(__file__).name} from tokenizers {tokenizers.__version__}. Do not edit.\n"
    body = "".join(entry(name, characters) for name, characters in classes.items())
    Path(__file__).with_name("unicode_ranges.inc").write_text(header + body)


if __name__ == "__main__":
    main()
