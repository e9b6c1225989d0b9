"""Editors, notebooks and mocks read signatures, which evaluates their annotations."""

import inspect

import pytest

import sopd_cli

PUBLIC = [getattr(sopd_cli, name) for name in sopd_cli.__all__]
METHODS = [own for item in PUBLIC if inspect.isclass(item) for own in vars(item).values()]


@pytest.mark.parametrize(
    "function", list(filter(inspect.isfunction, PUBLIC + METHODS)), ids=lambda own: own.__qualname__
)
def test_a_public_signature_can_be_read(function):
    assert str(inspect.signature(function)).startswith("(")
