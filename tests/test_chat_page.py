"""llama.cpp's chat page: built with npm, and used in headless Chromium."""

import os
import shutil
import subprocess

import pytest

from bundled import PARIS
from toolchains import require
from tritforge import pipeline
from tritforge.engine import chat_page
from tritforge.paths import Home
from tritforge.progress import SILENT

pytestmark = pytest.mark.ui


@pytest.fixture
def host(engine_bin, request):
    """The page goes into the checkout's build, where it is kept, before a user gets a copy of that."""
    pipeline.require_tools(Home.find(), [chat_page.TARGET], SILENT)
    return request.getfixturevalue("user")


def test_a_question_in_the_address_is_answered_on_the_page(host, tmp_path):
    browser = shutil.which("google-chrome") or require("chromium")
    flags = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    with host.serve("--ui") as server:
        address = f"{server.shown}/?q=What%20is%20the%20capital%20of%20France%3F"
        command = [browser, *flags, "--virtual-time-budget=20000", "--dump-dom", address]
        page = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    assert PARIS.strip() in page


def test_the_page_opens_without_the_key_and_only_when_asked_for(host):
    with host.serve("--ui", env={"TRITFORGE_API_KEY": "k"}) as server:
        assert server.ask("/", headers={"Accept-Encoding": "gzip"}).status == 200
        assert server.ask("/props").status == 401
    with host.serve() as server:
        assert server.ask("/", headers={"Accept-Encoding": "gzip"}).status == 404
