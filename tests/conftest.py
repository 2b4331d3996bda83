"""pytest reads options only from a conftest this near the top."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the scaled-down tests at full size")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")
