"""The checkup has no route, so these tests run its command."""

import pytest

from tests.cli.conftest import home, warmprefix

__all__ = ["home", "warmprefix"]


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-test-provider-key")
