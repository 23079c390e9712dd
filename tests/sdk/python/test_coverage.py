"""Runs last, and judges the other tests."""

import pytest
import surface


def test_every_public_method_of_the_sdk_has_been_called(request: pytest.FixtureRequest) -> None:
    if request.config.option.keyword:
        pytest.skip("only some of the tests were chosen")
    assert len(surface.methods) > 250, "the SDK's classes were not found"
    missed = sorted(name for code, name in surface.methods.items() if code not in surface.called)
    assert not missed, "no test has called:\n" + "\n".join(missed)
