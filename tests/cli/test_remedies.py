"""Doing what a message says cures what it complains of."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from bundled import CHAT, FRANCE, PARIS
from gguf_samples import republish, with_arm_layout
from tiny_models import build
from tritforge.convert.conversion import convert_file
from tritforge.formats.gguf_header import read_header
from tritforge.host.paths import BUNDLED_MODEL


def follow(user, message):
    """Run the first command that the message quotes, as it is written."""
    command = re.search(r"`([^`]+)`", message)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        shlex.split(command),
        cwd=user.cwd,
        env=user.env | {"PATH": path},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stderr
    return result


def model_finding(user, status=0):
    return json.loads(user.tritforge("doctor", "--json", status=status).stdout)["model"]


def assert_all_is_well(user):
    result = user.run(*CHAT, stdin=FRANCE)
    assert (result.stdout, len(result.stderr.splitlines())) == (PARIS, 1)


def change_a_byte(file, tensor, byte):
    with file.open("r+b") as data:
        data.seek(next(t.offset for t in read_header(file).tensors if t.name == tensor) + 99)
        data.write(byte)


def test_a_damaged_byte(user):
    user.setup()
    change_a_byte(user.gguf, "blk.3.ffn_up.weight", b"\x57")
    assert model_finding(user, 1)["status"] == "problem"
    follow(user, user.run(*CHAT, status=1).stderr.splitlines()[1])
    assert_all_is_well(user)

    change_a_byte(user.gguf, "output.weight", b"\x57")  # which only the checksum shows
    follow(user, model_finding(user)["fix"])
    change_a_byte(user.gguf, "output.weight", b"\x57")
    assert "nothing had changed" not in user.setup().stderr
    assert model_finding(user)["status"] == "ok"

    user.gguf.unlink()
    follow(user, user.tritforge("run", status=1).stderr)
    assert_all_is_well(user)


def test_an_unfinished_download(user, hub):
    hub.faults["model.safetensors"] = (400, "")
    user.setup("-hr", "acme/tiny", "-md", "élse where", status=1)
    hub.faults.clear()
    follow(user, user.tritforge("run", "-m", "élse where/tiny", status=1).stderr)
    assert "élse where/tiny/ggml-model-i2_s.gguf" in user.run(*CHAT).stderr


def test_a_model_that_is_not_ternary(user):
    folder = build(user.cwd / "floats", "latent-unmarked").folder
    flags = re.findall(r"-q \w+|--ternarize", user.setup("-md", folder, status=1).stderr.partition("; ")[2])
    assert len(flags) == 3
    for flag in flags:
        user.tritforge("convert", folder, "-o", "out.gguf", *flag.split())


def test_a_file_in_the_arm_layout(user):
    ours = convert_file(BUNDLED_MODEL, user.cwd / "ours.gguf", quant="i2_s").path
    assert "warning" not in user.setup("-md", republish(ours, user.cwd / "x86/ggml-model-i2_s.gguf")).stderr
    arm = with_arm_layout(ours, user.cwd / "arm/ggml-model-i2_s.gguf")
    before = arm.read_bytes()
    assert "set it up again with --arm-layout" in user.setup("-md", arm.parent).stderr
    for _ in range(2):
        assert "warning" not in user.setup("-md", arm.parent, "--arm-layout").stderr
    assert_all_is_well(user)
    assert arm.read_bytes() == before


def test_set_up_is_not_ready_until_it_has_generated_a_token(user):
    program = user.home.bin / "llama-server"
    program.unlink()
    program.touch(0o755)
    program.write_text("#!/bin/sh\necho 'error: no kernels here'; exit 1\n", "utf-8")
    ours = convert_file(BUNDLED_MODEL, user.cwd / "ours.gguf", quant="i2_s").path
    base_model = republish(ours, user.cwd / "base.gguf", changes={"tokenizer.chat_template": None})
    said = user.setup("-md", base_model, status=1).stderr
    assert "no token could be generated" in said and "no kernels here" in said and "Ready" not in said


def test_set_up_names_what_the_engine_refuses(user):
    folder = build(user.cwd / "odd", config={"rope_theta": 0.5}).folder
    said = user.setup("-md", folder, "-q", "q8_0", status=1).stderr
    assert "RoPE base is 0.5" in said and "correct that in the model's checkpoint" in said
    assert "warning" not in said
