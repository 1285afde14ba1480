import pytest

from widemargin.model_selection import validation, validator


@pytest.fixture
def shared(monkeypatch):
    """Fails a test in which any fit is handed to scikit-learn, whose results would be right anyway."""

    def refuse(module, name):
        pytest.fail(f"scikit-learn's {name} was called")

    for module in validation, validator:
        monkeypatch.setattr(module, "unpatched", refuse)
