from collections.abc import Iterator

import pytest
from serving import TINY, Server, serving


@pytest.fixture(scope="session")
def server() -> Iterator[Server]:
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def both() -> Iterator[Server]:
    """It holds LocateAnything too."""
    with serving("--model", "mini", model=TINY) as running:
        yield running
