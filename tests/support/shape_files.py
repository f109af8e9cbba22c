"""A shape file that makes the random "bonsai-2" a listed model, with the real Bonsai 2 2B's settings."""

from dataclasses import asdict

import yaml

from random_ggufs import FAMILIES


def list_bonsai_2(home):
    tiny = FAMILIES["bonsai-2"]
    model = {"name": "Tiny-2", "architectures": ["Qwen3_5ForCausalLM"], **asdict(tiny.dimensions)}
    model |= tiny.published.fields() | {
        "sampling": {"temperature": 1.0, "top_k": 20, "top_p": 0.95, "min_p": 0, "presence_penalty": 1.0},
        "sampling_no_think": {"temperature": 0.7, "top_p": 0.8, "presence_penalty": 1.5},
        "context": 32768,
        "thinks": True,
    }
    home.shapes.mkdir(parents=True, exist_ok=True)
    (home.shapes / "tiny-2.yaml").write_text(yaml.safe_dump({"family": "tiny-2", "models": [model]}), "utf-8")
