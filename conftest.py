"""Settings for every test and chapter, wherever pytest is started."""

import os
from pathlib import Path

import pytest

# The networks are small, so more threads only fight the other test workers. Kernels inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--again", action="store_true", help="Run a chapter's cells a second time.")


def pytest_configure(config):
    from hypothesis import settings

    config.option.nbval_sanitize_with = str(Path(__file__).parent / "tests" / "nbval.cfg")
    settings.register_profile("book", derandomize=True, deadline=None, max_examples=30)
    settings.load_profile("book")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A chapter's cells share a kernel. Every other test goes to whichever worker is free."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Progress bars are not among a chapter's committed outputs, so its kernel shows none."""
    if item.path.suffix == ".ipynb":
        os.environ["TQDM_DELAY"] = "1e9"
    else:
        os.environ.pop("TQDM_DELAY", None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """With `--again`, run each cell that does not train again, and expect its output.

    They go from last to first, so that no cell repairs what a later one has spoilt.
    """
    report = yield
    if collector.path.suffix == ".ipynb" and report.passed and collector.config.getoption("again"):
        report.result += [
            type(item).from_parent(
                collector,
                name=f"{item.name} again",
                cell_num=item.cell_num,
                cell=item.cell,
                options=item.options,
            )
            for item in reversed(report.result)
            if "train" not in item.cell.metadata.get("tags", [])
        ]
    return report
