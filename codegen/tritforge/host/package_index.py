"""Downloads go through pip, which knows the user's mirrors, proxies and certificates."""

import os


def index_of_uv() -> dict[str, str]:
    """Variables for pip. Where uv made the environment, it may be the only one that was told of a mirror."""
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return {"PIP_INDEX_URL": index} if index and "PIP_INDEX_URL" not in os.environ else {}
