import os

import pytest


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """These tests write thousands of files, and none of them has to survive a power cut."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
