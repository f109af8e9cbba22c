"""llama.cpp's chat page: built with npm, and used in headless Chromium."""

import json
import re
import shutil
from contextlib import contextmanager

import pytest

from bundled import FRANCE, PARIS
from dressed import dress
from gguf_samples import republish
from side_builds import TEST_HOME
from toolchains import require
from tritforge import pipeline
from tritforge.host.outputs import Output
from tritforge.host.progress import SILENT
from tritforge.runtime.run import CLOSING_WORDS
from vision_models import picture, png, seeing_model

pytestmark = pytest.mark.ui

NO_NODE = {"PATH": ""}


@pytest.fixture(scope="module")
def host(ready):
    """The page goes into the checkout's build, where it is kept, and the user gets a copy."""
    page = pipeline.require_chat_page(TEST_HOME, SILENT)
    shutil.copytree(page, ready.home.output(Output.CHAT_PAGE) / page.name)
    return ready


@pytest.fixture(scope="module")
def models(host):
    """Beside the bundled one, a model that thinks and a model that sees."""
    thinker, seer = host.home.models / "thinker", host.home.models / "seer"
    thinker.mkdir()
    dressed = dress(host.gguf, host.cwd / "dressed.gguf", 4096)
    files = [republish(dressed, thinker / "thinker.gguf", changes={"tokenizer.ggml.suppress_tokens": None})]
    return [*files, seeing_model(seer).model]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # only `make test-ui` installs it

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which(require("chromium")))


class Chat:
    def __init__(self, page):
        self.page = page

    def shows(self, text):
        from playwright.sync_api import expect

        expect(self.page.get_by_text(text).first).to_be_visible()

    def say(self, text):
        """Return the request that the page made."""
        self.page.get_by_role("textbox").last.fill(text.strip())
        with self.page.expect_response("**/v1/chat/completions") as sent:
            self.page.keyboard.press("Enter")
        assert sent.value.status == 200
        self.page.wait_for_timeout(3000)  # for the page to finish the turn
        return sent.value.request.post_data_json

    def attach(self, file):
        self.page.locator("input[type=file]").first.set_input_files(file)
        self.page.get_by_role("img", name=file.name).first.wait_for()

    def choose(self, model):
        self.page.locator("button[aria-haspopup=menu]", has_text=re.compile("seer|thinker|tiny")).last.click()
        self.page.get_by_role("option").filter(has_text=model).first.click()
        self.page.wait_for_timeout(3000)  # for the menu to close


@contextmanager
def chat_with(browser, server):
    with browser.new_context(viewport={"width": 1000, "height": 640}) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.goto(server.shown)
        yield Chat(page)


def test_a_chat_on_the_page(host, browser, tmp_path):
    with host.serve(env=NO_NODE) as server, chat_with(browser, server) as chat:
        for question, answer in ((FRANCE, PARIS), ("What is 12 + 30?", "12 + 30 = 42.")):
            chat.say(question)
            chat.shows(answer.strip())
        chat.page.screenshot(path=tmp_path / "chat-page.png")  # the one in docs/
        licences = server.ask("/licenses.txt").data.decode()
    for words in ("SIL OPEN FONT LICENSE", "node_modules/pdfjs-dist/LICENSE", "llama-brand/BRAND-USAGE.md"):
        assert words in licences


def test_the_page_asks_for_the_key(host, browser):
    with host.serve(env={"TRITFORGE_API_KEY": "open-sesame"}) as server, chat_with(browser, server) as chat:
        chat.page.get_by_role("button", name="Enter API Key").click()
        chat.page.get_by_placeholder("Enter your API key").fill("open-sesame")
        chat.page.keyboard.press("Enter")
        chat.page.get_by_placeholder("Enter your API key").wait_for(state="detached")
        chat.say(FRANCE)
        chat.shows(PARIS.strip())


def test_reasoning_is_shown_apart_from_the_answer(host, models, browser):
    flags = ("-m", models[0], "--think-budget", 3, "-n", 60)
    with host.serve(*flags) as server, chat_with(browser, server) as chat:
        chat.say("Hello")
        chat.page.get_by_text("Reasoning", exact=True).first.click()
        assert CLOSING_WORDS in chat.page.locator(".reasoning-content").first.text_content()


def test_a_change_of_model_and_a_picture(host, models, browser, tmp_path):
    (tmp_path / "photo.png").write_bytes(png(picture(512, 512, 0)))
    with host.serve("--all", "-n", 12) as server, chat_with(browser, server) as chat:
        chat.choose("tiny")
        assert chat.say(FRANCE)["model"] == "tiny-ternary-chat"
        chat.shows(PARIS.strip())

        chat.choose("seer")
        chat.attach(tmp_path / "photo.png")
        request = chat.say("What is this?")
        assert request["model"] == "seer"
        # The engine kept the prompt that the page sent, with the picture's 256 tokens.
        again = server.ask("/v1/chat/completions", request | {"stream": False})
        parts = request["messages"][-1]["content"]
        parts[:] = [part for part in parts if part["type"] != "image_url"]
        text_alone = json.loads(server.ask("/v1/chat/completions/input_tokens", request).data)["input_tokens"]
        assert json.loads(again.data)["timings"]["cache_n"] > text_alone + 200
