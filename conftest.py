"""For the tests and the docstrings' examples alike."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    """Free what a test has drawn."""
    yield
    plt.close("all")
