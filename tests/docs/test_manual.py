"""The manual says what the code does."""

import inspect
import re

import pytest

import airflow_mltrain
from airflow_mltrain.config.settings import SETTINGS
from airflow_mltrain.lifecycle.verdict import ADVICE
from airflow_mltrain.model.errors import Reason
from airflow_mltrain.operators.training import TrainingOperator
from tests.docs.pages import PAGES, read, rows, sections
from tests.support.servers import REPOSITORY

PUBLIC = [getattr(airflow_mltrain, name) for name in airflow_mltrain.__all__]
OPERATORS = [TrainingOperator, *(each for each in PUBLIC if hasattr(each, "ARGUMENTS"))]


def test_each_reason_is_explained_with_the_fix_that_its_error_gives():
    fixes = {
        reason: " ".join(
            re.search(r"\*\*Fix:\*\*(.*?)\n\n", text, re.S)[1].replace("`", "").split()
        )
        for reason, text in sections(read("failures.md"), 3).items()
    }

    assert fixes == {reason.value: ADVICE[reason] for reason in Reason}


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: airflow_mltrain\.(\w+)$", read("reference.md"), re.M)

    assert sorted(listed) == sorted(airflow_mltrain.__all__)


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.__name__)
def test_a_docstring_has_each_argument_and_no_other(operator):
    shared = TrainingOperator.ARGUMENTS if TrainingOperator in operator.__mro__[1:] else {}

    described = set(re.findall(r"^:param (\w+):", inspect.getdoc(operator), re.M))

    assert described | set(shared) == set(operator.ARGUMENTS)


def test_the_reference_has_each_setting_with_its_default():
    listed = rows(sections(read("reference.md"), 2)["Settings"])

    assert set(listed) == set(SETTINGS)
    for name, setting in SETTINGS.items():
        assert not setting.default or listed[name].startswith(f"`{setting.default}` |")


def test_the_quick_start_lists_every_example_dag():
    listed = rows(sections(read("index.md"), 2)["The example DAGs"])

    assert set(listed) == {file.name for file in (REPOSITORY / "dags").glob("*.py")}


def test_the_readme_links_to_every_page_and_to_nothing_that_is_missing():
    readme, *pages = PAGES

    linked = {REPOSITORY / path for path in re.findall(r"\]\(([^)#]+)", readme.read_text())}

    assert set(pages) <= linked
    assert [path for path in linked if not path.exists()] == []
