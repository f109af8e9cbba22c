import pytest

from mock_hub import MockHub
from tritforge.host.paths import BUNDLED_MODEL


@pytest.fixture
def hub(user):
    """The only hub that this user knows. It has the bundled model, as acme/tiny."""
    with MockHub() as hub:
        hub.publish(
            "acme/tiny", {file.name: file.read_bytes() for file in BUNDLED_MODEL.iterdir() if file.is_file()}
        )
        user.env |= hub.environment(user.cwd / "hf")
        yield hub
