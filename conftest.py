"""For the tests and the docstrings' examples alike."""

import sys

import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    """Free what a test has drawn."""
    yield
    plt.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """On Windows, which has no harmonypy, report the tests that need it as skipped."""
    report = yield
    if sys.platform == "win32" and report.failed and "harmonypy" in report.longreprtext:
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, "Skipped: needs harmonypy")
    return report
