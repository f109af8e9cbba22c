"""list, show, pull and rm; short names; one server for every model; and the shell's completion."""

import json
import os
import shutil
import subprocess

import psutil
import pytest

from bundled import FRANCE, PARIS
from damage import damaged_copy
from listeners import has_ended
from random_ggufs import random_gguf
from tritforge.host.paths import BUNDLED_MODEL

ASK = (FRANCE.strip(), "-temp", 0, "-t", 1)


def listing(user):
    return {row["name"]: row for row in json.loads(user.tritforge("list", "--json").stdout)}


def names_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*")}


def test_a_model_is_pulled_listed_shown_run_by_name_and_removed(user, hub):
    assert "no model yet" in user.tritforge("list").stderr
    user.setup()
    user.tritforge("pull", "acme/tiny")
    rows = listing(user)
    assert [(row["default"], row["repo"], row["types"], row["last_used"]) for row in rows.values()] == [
        (False, "acme/tiny", ["i2_s"], None),
        (True, None, ["i2_s"], None),
    ]
    folder = user.home.models / "tiny"
    assert rows["tiny"]["bytes"] == sum(file.stat().st_size for file in folder.glob("[!.]*"))

    assert user.tritforge("run", "tiny", *ASK).stdout == PARIS
    assert user.tritforge("list").stdout.splitlines()[1].split()[:3] == ["tiny", "i2_s", "6.6"]
    assert listing(user)["tiny"]["last_used"]
    shown = json.loads(user.tritforge("show", "Tiny", "--json").stdout)
    assert (shown["repo"], shown["parameters"], shown["can"]) == ("acme/tiny", 7344384, ["complete", "chat"])
    assert "trained on 1024" in user.tritforge("show").stdout

    assert "is not on this machine" in user.tritforge("rm", "tiny", "acme/other", status=1).stderr
    assert folder.is_dir()
    user.tritforge("rm", "acme/tiny", "tiny-ternary-chat")
    assert (listing(user), list(user.home.models.glob("[!.]*"))) == ({}, [])


def test_pull_fetches_only_what_has_changed_and_keeps_the_old_files_if_that_fails(user, hub):
    user.tritforge("pull", "acme/tiny", "-q", "tl2")
    hub.requests.clear()
    assert "is up to date" in user.tritforge("pull", "tiny").stderr
    assert hub.fetched() == []

    files = dict(hub.revisions["acme/tiny", "main"][1])
    changed = json.loads(files["generation_config.json"]) | {"do_sample": True, "top_k": 9}
    hub.publish("acme/tiny", files | {"generation_config.json": json.dumps(changed).encode()})
    hub.faults["generation_config.json"] = (403, "")
    before = names_in(user.home.models / "tiny")
    user.tritforge("pull", "tiny", status=1)
    assert names_in(user.home.models / "tiny") == before
    assert (user.home.models / "tiny/generation_config.json").read_bytes() == files["generation_config.json"]

    hub.faults.clear()
    hub.requests.clear()
    user.tritforge("pull", "tiny")
    assert hub.fetched() == ["generation_config.json"]
    shown = json.loads(user.tritforge("show", "tiny", "--json").stdout)
    assert (shown["sampling"]["top_k"], shown["type"]) == (9, "tl2")


def test_files_in_the_hubs_cache_are_not_downloaded_again(user, hub):
    script = "import huggingface_hub; huggingface_hub.hf_hub_download('acme/tiny', 'model.safetensors')"
    subprocess.run([user.command("tritforge")[0], "-c", script], env=user.env, check=True)
    hub.publish("acme/tiny", hub.revisions["acme/tiny", "main"][1] | {"NEWS": b"a later commit"})
    hub.requests.clear()
    user.tritforge("pull", "acme/tiny")
    assert "config.json" in hub.fetched() and "model.safetensors" not in hub.fetched()


def test_rm_leaves_all_that_is_the_users_own(user, hub):
    own = user.copy_of_demo()
    inside = user.copy_of_demo(user.home.models / "by hand")
    before = names_in(own)
    file = random_gguf(user.cwd / "mine.gguf", "bonsai")
    assert "delete it yourself" in user.tritforge("rm", "by hand", status=1).stderr
    for model in (own, inside, file):
        user.setup("-md", model, "-p")
    user.tritforge("pull", "acme/tiny")
    (user.home.models / "tiny/notes.txt").write_text("mine")
    assert listing(user).keys() == {"módel one", "by hand", "mine", "tiny"}

    said = user.tritforge("rm", "módel one", "by hand", "mine", "tiny").stderr
    assert said.count("is your own, and stays") == 4
    assert names_in(own) == names_in(inside) == before and file.is_file()
    assert names_in(user.home.models / "tiny") == {"notes.txt"}
    assert listing(user).keys() == {"by hand"}


def test_rm_with_a_tag_deletes_one_file_and_without_it_the_rest(user, hub):
    files = {
        f"Tiny-{quant.upper()}.gguf": random_gguf(user.cwd / "made.gguf", "bonsai-2", quant).read_bytes()
        for quant in ("q2_0", "pq2_0", "ptq1_0")
    }
    hub.publish("acme/Tiny-gguf", files | {"Tiny-Q2_0_g64.gguf": files["Tiny-Q2_0.gguf"]})
    for tag in ("Q2_0_g64", "Q2_0", "PQ2_0", "PTQ1_0"):
        user.tritforge("pull", f"acme/Tiny-gguf:{tag}")
    user.tritforge("rm", "Tiny-gguf:ptq1_0")
    assert listing(user)["Tiny-gguf"]["types"] == ["pq2_0", "q2_0"]
    user.tritforge("rm", "Tiny-gguf:q2_0")
    assert "is not on this machine" in user.tritforge("rm", "Tiny-gguf:q2_0", status=1).stderr
    user.tritforge("rm", "Tiny-gguf")
    assert not (user.home.models / "Tiny-gguf").exists()


def test_a_download_that_was_edited_and_the_only_copy_of_a_model_are_kept(user, hub):
    user.tritforge("pull", "acme/tiny")
    weights = user.home.models / "tiny/model.safetensors"
    tuned = weights.read_bytes()[:100_000].ljust(weights.stat().st_size, b"U")
    weights.write_bytes(tuned)
    hub.publish("acme/tiny", hub.revisions["acme/tiny", "main"][1] | {"NEWS": b"a later commit"})
    assert "has been edited" in user.tritforge("pull", "tiny", status=1).stderr

    (user.cwd / "keep").mkdir()
    shutil.copy(weights.with_name("ggml-model-i2_s.gguf"), user.cwd / "keep")
    assert "delete it yourself" in user.tritforge("rm", "keep", status=1).stderr
    user.tritforge("rm", "tiny")
    assert (names_in(weights.parent), weights.read_bytes()) == ({weights.name}, tuned)
    assert names_in(user.cwd / "keep")


def test_zeros_in_a_file_that_matches_the_hubs_hash_are_no_damage(user, hub):
    made, ask = random_gguf(user.cwd / "made.gguf", "bonsai-2", "q2_0"), ("-p", "a", "-n", 1, "-t", 1)
    pruned = damaged_copy(made, user.cwd / "pruned.gguf", data=bytes(12_000))
    assert "zero bytes" in user.run("-m", pruned, *ask, status=1).stderr
    hub.publish("acme/pruned", {"pruned-Q2_0.gguf": pruned.read_bytes()})
    user.run("-m", "acme/pruned", *ask)

    file = user.home.models / "pruned/pruned-Q2_0.gguf"
    damaged_copy(file, file, "blk.2.ffn_up.weight", data=bytes(12_000))
    assert "zero bytes" in user.run(*ask, status=1).stderr


def test_a_folder_with_a_listed_name_is_shown_by_its_path(user):
    user.copy_of_demo(user.home.models / "Falcon-E-1B")
    assert list(listing(user)) == [os.path.join("my hôme", "models", "Falcon-E-1B")]  # noqa: PTH118
    user.tritforge("rm", "Falcon-E-1B", status=1)


def test_one_server_offers_every_model_and_loads_it_on_demand(user):
    user.setup()
    random_gguf(user.home.models / "an embedder.gguf", "qwen3-embedding")
    random_gguf(user.home.models / "odd#name.gguf", "bonsai")
    (user.home.models / "broken.gguf").write_bytes(b"GGUF")
    key = {"Authorization": "Bearer k3y"}
    with user.serve("--all", env={"TRITFORGE_API_KEY": "k3y"}) as server:

        def ask(path, body=None, headers=key):
            response = server.ask(path, body, headers)
            return json.loads(response.data) if response.status == 200 else response.status

        offered = {model["id"]: model["status"]["value"] for model in ask("/v1/models")["data"]}
        assert offered == {"tiny-ternary-chat": "unloaded", "an embedder": "unloaded", "odd#name": "unloaded"}
        assert server.said().count("is not offered") == 1
        chat = {"model": BUNDLED_MODEL.name, "messages": [{"role": "user", "content": FRANCE.strip()}]}
        assert ask("/v1/chat/completions", chat)["choices"][0]["message"]["content"] == PARIS.strip()
        assert (
            len(ask("/v1/embeddings", {"model": "an embedder", "input": "a"})["data"][0]["embedding"]) == 256
        )
        assert ask("/v1/chat/completions", chat | {"model": "other"}) == 400
        assert ask("/v1/chat/completions", chat | {"tool_choice": "required"}) == 400
        assert ask("/v1/chat/completions", chat, {}) == 401
        children = server.engines
        for child in children:
            (port,) = [c.laddr.port for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
            server.port, gateways = port, server.port
            assert ask("/props", None, {}) == 401
            server.port = gateways
        server.launcher.kill()
        assert len(children) == 2 and all(map(has_ended, children))


@pytest.mark.posix
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pe", ["perplexity"]),
        ("run --each", ["--each-line"]),
        ("rm tiny", ["tiny-ternary-chat"]),
        ("run -m Mapl", ["Maple"]),
    ],
)
def test_the_shell_completes_commands_flags_and_models(ready, typed, offered):
    script = f"""{ready.tritforge("completion", "bash").stdout}
        tritforge() {{ "$PYTHON" -m tritforge; }}
        COMP_LINE="tritforge {typed}"; COMP_POINT=${{#COMP_LINE}}
        _python_argcomplete tritforge; echo ${{COMPREPLY[@]}}"""
    env = ready.env | {"PYTHON": ready.command("tritforge")[0]}
    assert (
        subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True).stdout.split()
        == offered
    )


@pytest.mark.parametrize(
    "words",
    [
        ("run", *ASK),
        ("show",),
        ("pull",),
        ("verify", "-t", 1, "-m"),
        ("convert", "-o", "toy.gguf"),
        ("codegen",),
    ],
    ids=lambda words: words[0],
)
def test_the_bundled_models_name_works_in_a_new_home(user, words):
    command, *rest = words
    name = BUNDLED_MODEL.name.title()
    result = user.tritforge(command, *([*rest, name] if command == "verify" else [name, *rest]))
    assert result.stdout == PARIS or command != "run"
    assert (user.home.models / BUNDLED_MODEL.name / "config.json").is_file()
