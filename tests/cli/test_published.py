"""Real models from the Hugging Face hub, run as a user would. They take gigabytes, so they are opt-in:

TRITFORGE_TEST_HUB=1 .venv/bin/pytest tests/test_published.py [-k smollm2]
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITFORGE_TEST_HUB") != "1", reason="downloads models; set TRITFORGE_TEST_HUB=1"
)

QUESTION = "What is the capital of France?\n"
TERNARY = {
    "falcon_e": ("tiiuae/Falcon-E-1B-Instruct", "tiiuae/Falcon-E-1B-Instruct-GGUF"),
    "bitnet_2b4t": ("microsoft/bitnet-b1.58-2B-4T", "microsoft/bitnet-b1.58-2B-4T-gguf"),
}


def run_slowly(user, program, *args):
    """Without the usual time limit: these download and read whole models."""
    command = user.command(program, *args)
    return subprocess.run(command, cwd=user.cwd, env=user.env, check=True, stdout=subprocess.PIPE, text=True)


def set_up(user, repo, quant):
    """The model's folder and its GGUF file."""
    before = set(user.home.models.rglob("*.gguf"))
    run_slowly(user, "setup_env.py", "-hr", repo, "-q", quant)
    (file,) = set(user.home.models.rglob("*.gguf")) - before
    return file.parent, file


def assert_verifies(user, folder, file):
    result = run_slowly(user, "tritforge", "verify", "-md", folder, "-m", file)
    assert "matches the checkpoint" in result.stdout


def test_smollm2_verifies_and_chats_as_transformers_does(user):
    recorded = json.loads(
        (Path(__file__).parents[1] / "support/reference" / "smollm2_replies.json").read_bytes()
    )
    assert_verifies(user, *set_up(user, recorded["repo"], "f16"))
    for chat in recorded["chats"]:
        system = ["-p", chat["system"]] if chat["system"] else []
        result = user.run("-cnv", "-temp", "0", *system, stdin="\n".join(chat["questions"]) + "\n")
        assert result.stdout == "".join(f"{reply}\n" for reply in chat["replies"])
    assert "not trained ternary" in user.setup("-hr", recorded["repo"], "-q", "i2_s", status=1).stderr


@pytest.mark.parametrize("model", TERNARY)
def test_a_ternary_checkpoint_and_its_published_gguf_verify_and_chat(model, user):
    checkpoint_repo, gguf_repo = TERNARY[model]
    folder, converted = set_up(user, checkpoint_repo, "i2_s")
    _, published = set_up(user, gguf_repo, "i2_s")
    for file in (converted, published):
        assert_verifies(user, folder, file)
        reply = user.run("-m", file, "-cnv", "-temp", "0", "-n", "400", stdin=QUESTION).stdout
        assert "Paris" in reply
        assert len(reply) < 800, "the answer ran past its stop token"
