import runpy
import textwrap

import pytest

HEAD = "from airflow.sdk import DAG, task\n"


@pytest.fixture
def load(tmp_path):
    """Writes a DAG file, and gives its names."""

    def load(text, head=HEAD):
        (file := tmp_path / "my_dag.py").write_text(head + textwrap.dedent(text))
        return runpy.run_path(str(file))

    return load


@pytest.fixture(autouse=True)
def _fresh_lines():
    """A file that is written twice in one tick of the clock would look unchanged."""
    import linecache

    linecache.clearcache()
