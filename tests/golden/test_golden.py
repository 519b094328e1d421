"""A changed formula or default fails here, in a bare clone too."""

import json

import pytest

from tests.golden.record import BUILT_IN, FOLDER, defaults, short_run


def recorded(name):
    return json.loads((FOLDER / name).read_text())


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_short_run_gives_the_recorded_losses_and_probe(method):
    expected, found = recorded("methods.json")[method], short_run(method)
    assert found["losses"] == pytest.approx(expected["losses"], rel=1e-6)
    assert found["probe"] == pytest.approx(expected["probe"], rel=1e-6)


def test_every_default_and_the_ids_that_they_give():
    """An id leaves out what equals a default, so a changed default would reuse other runs."""
    assert defaults() == recorded("defaults.json")
