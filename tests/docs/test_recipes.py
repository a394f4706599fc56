"""The recipes show the scripts that `make trainers` runs."""

import pytest

from tests.docs.pages import read, sections
from tests.trainers.cases import CASES

WITH_RECIPE = [case for case in CASES if case.recipe]


def test_each_recipe_has_a_case():
    page = sections(read("recipes.md"), 2)

    assert {title for title, text in page.items() if "```" in text} == {
        case.recipe for case in WITH_RECIPE
    }


@pytest.mark.parametrize("case", WITH_RECIPE, ids=lambda case: case.name)
def test_a_recipes_lines_are_in_the_script_that_is_run(case):
    excerpt, _task = case.blocks()
    script = (case.code / "train.py").read_text()

    parts = excerpt.removeprefix("# In train.py\n").split("...\n")

    assert [part for part in parts if part not in script] == []
