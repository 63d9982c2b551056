"""The docstrings are complete, and the reference page says what they do."""

import inspect

import pytest

from gputrees.estimators.persistence import estimator_classes

pytest.importorskip("distributed")

from tools import api_reference


@pytest.mark.parametrize("name", [name for name in estimator_classes() if "Imported" not in name])
def test_an_estimator_describes_each_parameter_with_its_default(name):
    kind = estimator_classes()[name]
    entries = api_reference.entries_of(kind, "Parameters")
    described = {entry.name: entry.kind.partition("default=")[2] for entry in entries if entry.text}
    parameters = inspect.signature(kind).parameters.values()
    assert described == {given.name: repr(given.default).replace("'", '"') for given in parameters}


def test_the_page_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.render(), "run `make docs`"
