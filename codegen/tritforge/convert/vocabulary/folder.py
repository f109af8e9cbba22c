"""The tokenizer of a Hugging Face folder."""

from pathlib import Path

from tritforge.convert.vocabulary.records import TokenType, Vocabulary
from tritforge.errors import ModelError
from tritforge.jsonfile import read_json, read_text


def read_vocabulary(folder: Path, embedding_rows: int) -> Vocabulary:
    path = folder / "tokenizer.json"
    source = read_json(path, 1 << 27)
    config, generation = (
        read_json(folder / name, 1 << 24) if (folder / name).exists() else {}
        for name in ("tokenizer_config.json", "generation_config.json")
    )
    found = {index: (text, TokenType.NORMAL) for text, index in source["model"]["vocab"].items()}
    for added in source["added_tokens"]:
        found[added["id"]] = (
            added["content"],
            TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED,
        )
    if max(found) >= embedding_rows:
        raise ModelError(f"{path} has {max(found) + 1} tokens for {embedding_rows} embedding rows")
    rows = [found.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(embedding_rows)]
    ids = {text: index for index, (text, _) in found.items()}
    stops = generation.get("eos_token_id", [])
    eos = [ids[config["eos_token"]]] if config.get("eos_token") in ids else []
    template = folder / "chat_template.jinja"
    return Vocabulary(
        tokens=[text for text, _ in rows],
        types=[kind for _, kind in rows],
        merges=[pair if isinstance(pair, str) else " ".join(pair) for pair in source["model"]["merges"]],
        upstream_pre="llama-bpe" if source["model"].get("ignore_merges") else "smollm",
        bos=ids.get(config.get("bos_token")),
        add_bos="SpecialToken" in str(source["post_processor"]),
        stops=list(dict.fromkeys(eos + (stops if isinstance(stops, list) else [stops]))),
        chat_template=read_text(template, 1 << 20) if template.exists() else config.get("chat_template"),
    )
