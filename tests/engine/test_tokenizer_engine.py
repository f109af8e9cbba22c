"""What the engine does with a vocabulary besides splitting text: printing, stopping, BOS, bad files."""

import json
import random
import shutil
import subprocess
from contextlib import suppress

import pytest
from gguf import GGUFValue, GGUFValueType

from tokenizer_fixtures import (
    LLAMA2_NORMALIZER,
    LLAMA3,
    MARK,
    PIPELINES,
    PLAIN_ADDED,
    Engine,
    added,
    byte_level,
    convert,
    drop_pipeline,
    id_of,
    llama2c_tokenizer,
    random_texts,
    save,
    scored_pieces,
    sentencepiece_model,
    split,
    tokenizer_json,
    write_gguf,
)
from tritforge.convert.conversion import convert_file
from tritforge.convert.vocabulary import read_llama2c_vocabulary, read_vocabulary
from tritforge.convert.vocabulary.records import Stage
from tritforge.errors import ModelError
from tritforge.host.paths import BUNDLED_MODEL
from tritforge.verify.engine_vocabulary import engine_ids
from tritforge.verify.token_check import load_reference


@pytest.fixture
def load(engine_bin, tmp_path):
    return lambda tokenizer, **files: Engine(engine_bin, convert(tmp_path, tokenizer=tokenizer, **files))


def with_whole_words(source, *words):
    """Makes each of these pieces one token, so that the ids show the split."""
    vocab = source["model"]["vocab"]
    for word in words:
        vocab.setdefault(word.replace(" ", "\u0120").replace("\n", "\u010a"), len(vocab))
    source["model"]["ignore_merges"] = True
    return source


@pytest.mark.parametrize(
    ("pipeline", "pieces"),
    [
        ("llama3", ["123", "456", "7"]),
        ("smollm2", ["\n", "This", " is", " a", " sentence", ".", "\n", "\n", "###", " Sentence", "\n"]),
        ("llama3", ["\n", "This", " is", " a", " sentence", ".\n\n", "###", " Sentence", "\n"]),
        ("falcon-e", [" in", " ", "2", "0", "0", "0", " ", "."]),
        ("falcon-e", ["camel", "Case", " HTTPServer"]),
    ],
)
def test_known_splits(load, pipeline, pieces):
    engine = load(with_whole_words(tokenizer_json(PIPELINES[pipeline]["steps"], extra=()), *pieces, "\n\n"))
    assert [engine.printed([token]).decode() for token in engine.ids("".join(pieces))] == pieces


def test_an_added_run_of_spaces_is_printed(load):
    source = tokenizer_json(**PIPELINES["gpt2"])
    engine = load(source)
    ids = engine.ids("Once upon a time  there")
    assert id_of(source, "  ") in ids
    assert engine.printed(ids) == b"Once upon a time  there"


@pytest.mark.parametrize("pipeline", ["gpt2", "sentencepiece-first"])
def test_ordinary_added_tokens_are_printed_and_special_ones_hidden(load, pipeline):
    source = tokenizer_json(**PIPELINES[pipeline])
    engine = load(source)
    ids = engine.ids("<turn>ACME_X")
    assert ids == [id_of(source, "<turn>"), id_of(source, "ACME_X")]
    assert engine.printed(ids) == b"ACME_X"
    assert engine.printed(ids, special=True) == b"<turn>ACME_X"


def test_special_tokens_are_plain_text_unless_parsed(load):
    source = tokenizer_json(**PIPELINES["gpt2"])
    engine = load(source)
    ids = engine.ids("<turn>ACME_X", parse_special=False)
    assert engine.printed(ids) == b"<turn>ACME_X"
    assert ids[-1] == id_of(source, "ACME_X")


def test_a_token_is_not_hidden_or_a_stop_because_of_its_spelling(load):
    source = tokenizer_json([byte_level(True)], extra=[added("</s>"), added("<PRE>"), added("<|end|>")])
    engine = load(source)
    assert engine.printed(engine.ids("</s><PRE><|end|>")) == b"</s><PRE><|end|>"
    assert engine.stops() == set()


def test_added_tokens_with_accents_are_printed_and_byte_tokens_keep_their_meaning(load):
    engine = load(tokenizer_json([byte_level(True)], extra=[added("na\xefve"), added("\xc3")]))
    assert engine.printed(engine.ids("na\xefve \xe9")).decode() == "na\xefve \xe9"


@pytest.mark.parametrize("pipeline", ["smollm2", "falcon3", "falcon-e"])
def test_any_bytes_survive_a_round_trip(load, pipeline):
    engine, rng = load(tokenizer_json(**PIPELINES[pipeline])), random.Random(3)
    malformed = [b"\xff", b"a\xc3", b"\xed\xb2\x80", b"\xc0\x80", b"\xf4\x90\x80\x80"]
    for data in [
        *malformed,
        *(rng.randbytes(20) for _ in range(300)),
        *map(str.encode, random_texts(300, 4)),
    ]:
        assert engine.printed(engine.tokenize(data)) == data


def test_padding_rows_are_never_tokenized_sampled_or_printed(load):
    # Without a split, a filler's whole name reaches the vocabulary lookup.
    source = tokenizer_json([byte_level()], ignore_merges=True)
    engine = load(source)
    padding = list(range(id_of(source, "ACME_X") + 1, 2000))
    assert engine.size == 2000
    assert engine.suppressed() == padding
    assert engine.printed(padding, special=True) == b""
    assert max(engine.ids("[PAD1999]")) < padding[0]


def test_every_listed_stop_token_stops(load):
    source = tokenizer_json([byte_level(True)], extra=[added(f"<stop{n}>", "special") for n in range(6)])
    stops = [id_of(source, f"<stop{n}>") for n in range(1, 5)] + [id_of(source, ".")]
    engine = load(
        source, generation_config={"eos_token_id": stops}, tokenizer_config={"eos_token": "<stop0>"}
    )
    assert engine.stops() == {*stops, id_of(source, "<stop0>")}


def test_a_special_end_of_turn_stops_even_if_the_checkpoint_forgot_to_list_it(load):
    source = tokenizer_json([byte_level(True)], extra=[*PLAIN_ADDED, added("<|im_end|>", "special")])
    engine = load(source, tokenizer_config={"eos_token": "</s>"})
    assert engine.stops() == {id_of(source, "</s>"), id_of(source, "<|im_end|>")}


def test_generation_passes_over_padding_and_ends_at_an_ordinary_stop_token(engine_bin, tmp_path):
    folder = shutil.copytree(BUNDLED_MODEL, tmp_path / "model", ignore=shutil.ignore_patterns("*.gguf"))

    def generate(*options):
        path = tmp_path / "model.gguf"
        path.unlink(missing_ok=True)
        convert_file(folder, path, quant="i2_s")
        command = [engine_bin / "llama-completion", "-m", path, "-no-cnv", "--no-display-prompt", "-t", "1"]
        command += ["-p", "Once upon a time", "-n", "24", "-c", "64", "--temp", "0", *options]
        result = subprocess.run(
            command, capture_output=True, check=True, stdin=subprocess.DEVNULL, timeout=120
        )
        return result.stdout.decode().replace("[end of text]", "").split()

    story = generate()
    assert generate("--logit-bias", "2040+1000") == story

    vocab = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    word = next(word for word in story[3:-1] if story.count(word) == 1 and "\u0120" + word in vocab)
    save(folder, generation_config={"eos_token_id": [2004, 2005, 2006, 2007, vocab["\u0120" + word]]})
    assert generate() == story[: story.index(word) + 1]


@pytest.mark.parametrize("tokenizer_adds", [False, True])
@pytest.mark.parametrize("template_adds", [False, True])
def test_there_is_one_bos_if_the_tokenizer_or_the_template_gives_one(load, tokenizer_adds, template_adds):
    source = tokenizer_json([split(LLAMA3), byte_level()], bos=tokenizer_adds)
    engine = load(source, tokenizer_config={"bos_token": "<s>", "add_bos_token": tokenizer_adds})
    bos = [id_of(source, "<s>")] if tokenizer_adds or template_adds else []
    assert engine.ids("<s>" * template_adds + "a") == [*bos, id_of(source, "a")]


def merge_by_score(text):
    """SentencePiece's BPE, written the slow and obvious way."""
    pieces = scored_pieces()
    scores = {piece: score for piece, score, kind in pieces if kind == 1}
    ids = {piece: index for index, (piece, _, _) in enumerate(pieces)}
    symbols = list(MARK + text.replace(" ", MARK)) if text else []
    while pairs := [at for at in range(len(symbols) - 1) if symbols[at] + symbols[at + 1] in scores]:
        best = max(pairs, key=lambda at: scores[symbols[at] + symbols[at + 1]])
        symbols[best : best + 2] = [symbols[best] + symbols[best + 1]]
    return [index for s in symbols for index in ([ids[s]] if s in ids else [3 + byte for byte in s.encode()])]


@pytest.mark.parametrize("form", ["tokenizer.model", "llama2.c", "early llama2.c"])
def test_vocabularies_that_merge_by_score(engine_bin, tmp_path, form):
    if form == "tokenizer.model":
        (tmp_path / form).write_bytes(sentencepiece_model())
        vocabulary = read_vocabulary(tmp_path, 2000)
    else:
        (tmp_path / "tokenizer.bin").write_bytes(llama2c_tokenizer(raw_bytes="early" in form))
        vocabulary = read_llama2c_vocabulary(tmp_path / "tokenizer.bin", len(scored_pieces()))
    engine = Engine(engine_bin, write_gguf(tmp_path / "v.gguf", vocabulary))
    for text in random_texts(500, seed=5):
        ids = engine.ids(text)
        assert ids == [1, *merge_by_score(text)], ascii(text)
        assert engine.printed(ids).decode().removeprefix(" ") == text.replace(MARK, " ")
    assert engine.stops() == ({2} if form == "tokenizer.model" else {1, 2})


@pytest.mark.parametrize(("legacy", "printed"), [(True, b" a b"), (False, b" ab")])
def test_legacy_sentencepiece_puts_a_space_after_a_special_token(engine_bin, tmp_path, legacy, printed):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model())
    engine = Engine(engine_bin, convert(tmp_path, tokenizer_config={"legacy": legacy}))
    assert engine.printed(engine.ids("a</s>b")) == printed


def test_sentencepiece_can_squeeze_spaces(engine_bin, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model(normalizer=[(4, 1)]))
    assert Engine(engine_bin, convert(tmp_path)).ids("  a   b ") == [1, *merge_by_score("a b")]


@pytest.mark.parametrize(
    "arguments",
    [{"steps": [split(LLAMA3), byte_level()], "ignore_merges": True}, {"steps": [byte_level(True)]}, None],
)
def test_the_standard_keys_alone_give_the_same_ids_on_plain_text(engine_bin, tmp_path, arguments):
    source = tokenizer_json(**arguments or {"pieces": True, "normalizer": LLAMA2_NORMALIZER, "bos": True})
    vocabulary = read_vocabulary(save(tmp_path, tokenizer=source), 2000)
    engine = Engine(engine_bin, write_gguf(tmp_path / "v.gguf", vocabulary, drop_pipeline))
    text = "the quick Sentence<turn> don't 1234567 caf\xe9!"
    assert engine.ids(text) == load_reference(tmp_path / "tokenizer.json")[0](text)


# Quadratic work on so much text would not end, and recursion would overflow the stack.
@pytest.mark.parametrize("size", [1 << 18, pytest.param(1 << 20, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("pipeline", "characters"),
    [
        ("llama3", " 7"),
        ("gpt2", " \u65e5"),
        ("falcon3", "\n!"),
        ("falcon-e", "A"),
        ("sentencepiece-legacy", "a"),
    ],
)
def test_a_long_run_of_one_character(engine_bin, tmp_path, pipeline, characters, size):
    path = convert(tmp_path, tokenizer=tokenizer_json(**PIPELINES[pipeline]))
    texts = [character * (size // len(character.encode())) for character in characters]
    engine = Engine(engine_bin, path)
    for text, ids in zip(texts, engine_ids(path, engine_bin, texts), strict=True):
        pieces = {token: engine.printed([token]) for token in set(ids)}
        prefix = " " if "sentencepiece" in pipeline else ""
        assert b"".join(map(pieces.get, ids)) == (prefix + text).encode()


@pytest.mark.parametrize("pattern", ["a+b", "(a+)+b", "(a|aa)+b|a", "a++b", r"a(?=(?:aaa)*\z)", "(?<=ba+)a"])
def test_patterns_that_make_backtracking_explode(engine_bin, tmp_path, pattern):
    path = convert(tmp_path, tokenizer=tokenizer_json([split(pattern), byte_level()]))
    [ids] = engine_ids(path, engine_bin, ["a" * (1 << 18)])
    assert Engine(engine_bin, path).printed(ids) == b"a" * (1 << 18)


def array(values):
    return GGUFValue(values, GGUFValueType.ARRAY)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("version", GGUFValue(2, GGUFValueType.UINT32), "later version"),
        ("options", array(["dropout"]), "option 'dropout' is not supported"),
        ("options", array(["emit_unknown"]), "unknown_token_id is damaged"),
        ("options", GGUFValue(7, GGUFValueType.UINT32), "options is damaged"),
        ("normalizers", array(["nfkc", "", ""]), "stage 'nfkc' is not supported"),
        ("normalizers", array(["split", "a", "Isolated"]), "normalizers is damaged"),
        ("pre_tokenizers", array(["split", "a"]), "stage list is damaged"),
        ("pre_tokenizers", array(["split", "(" * 9000, "Isolated"]), "too much nesting"),
        ("pre_tokenizers", array(["split", "((a{1000}){1000}){1000}", "Isolated"]), "too large"),
        ("pre_tokenizers", array(["split", r"(a)\1", "Isolated"]), r"unsupported escape \1"),
        ("added_ids", array([1, 2, 3, 2000]), "added_ids is damaged"),
        ("added_flags", array([1]), "added_flags is damaged"),
        ("stop_ids", array([-1]), "stop_ids is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_or_later_metadata_is_refused(engine_bin, tmp_path, key, value, words):
    vocabulary = read_vocabulary(save(tmp_path, tokenizer=tokenizer_json([byte_level(True)])), 2000)
    path = write_gguf(
        tmp_path / "v.gguf", vocabulary, lambda keys: keys.update({f"tokenizer.tritforge.{key}": value})
    )
    with pytest.raises(ModelError, match=r"v\.gguf \(exit status 1\)") as caught:
        engine_ids(path, engine_bin, ["a"])
    assert words in caught.value.detail


@pytest.fixture
def split_by(engine_bin, tmp_path):
    """Loads a file whose pattern no conversion has seen."""
    source = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}}
    vocabulary = read_vocabulary(save(tmp_path, tokenizer=source), 2)

    def load(pattern):
        vocabulary.pre_tokenizers = [Stage("split", pattern, "Isolated")]
        return Engine(engine_bin, write_gguf(tmp_path / "v.gguf", vocabulary))

    return load


@pytest.mark.parametrize(
    ("pattern", "construct"),
    [
        (r"\x9f", r"character code \x9f"),
        (r"\x4", r"character code \x4"),
        (r"\u00e", r"character code \u00e"),
        (r"\x{110000}", r"character code \x{110000}"),
        (r"a\K", r"escape \K"),
        ("a\\", "lone \\"),
        (r"\pL", r"no { after \p"),
        (r"\p{Tamil}", r"\p{Tamil}"),
        (r"\p{L", r"unclosed \p{"),
        ("[a--b]", "operator --"),
        ("[a-z--b]", "operator --"),
        ("[a~~b]", "operator ~~"),
        ("[+-[]", "range +-["),
        ("[b-a]", "range b-a"),
        ("[[:alpha:]]", "POSIX class [:alpha:]"),
        ("[ab", "unclosed ["),
        ("(ab", "unclosed ("),
        ("ab)", "unmatched )"),
        ("(?P<name>a)", "group (?P<"),
        ("a(?i)b", "group (?i)"),
        ("*a", "nothing to repeat before *"),
        ("a{1001}", "repeat {1001}"),
        ("a{3,2}", "repeat {3,2}"),
        ("(a?)*", "may be empty before the repeat *"),
        ("(a?){0,1}", "may be empty before the repeat {0,1}"),
        pytest.param("(" * 32 + "a" + ")" * 32, "too much nesting", id="deep"),
        pytest.param("a" * 16385, "longer than 16384", id="long"),
    ],
)
def test_a_pattern_that_might_not_run_exactly_is_refused_by_its_construct(
    split_by, capfd, pattern, construct
):
    with pytest.raises(ModelError) as caught:
        split_by(pattern)
    assert construct in f"{caught.value} {caught.value.detail} {capfd.readouterr().err}"


def test_any_pattern_is_refused_or_keeps_all_of_the_text(split_by):
    parts = r"a b a b z . ( ) ) (?: (?i: (?= (?<! (?> (?i) [ [^ ] ] [a-z] && - | * + ? { }"
    parts += r" {2} {1,2} {,2} , ^ $ \ \b \s \w \p{L} \p{ \x41 \x{ \u00e9 \1 \A :"
    rng, accepted = random.Random(6), 0
    for _ in range(1500):
        pattern = "".join(rng.choices(parts.split(), k=rng.randint(1, 6)))
        with suppress(ModelError):
            assert split_by(pattern).ids("abba") == [0, 1, 1, 0], pattern
            accepted += 1
    assert 300 < accepted < 700
