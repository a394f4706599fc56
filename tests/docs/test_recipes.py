"""The recipes show the scripts that `make trainers` runs."""

import re

import pytest

from airflow_mltrain import K8sTrainingJob
from tests.docs.pages import code_blocks, read, sections
from tests.support.tasks import TaskInstance
from tests.trainers.cases import CASES

TRACKING = "Weights & Biases"
WITH_RECIPE = [case for case in CASES if case.recipe]


def test_each_recipe_has_a_case():
    page = sections(read("recipes.md"), 2)
    del page[TRACKING]

    assert {title for title, text in page.items() if "```" in text} == {
        case.recipe for case in WITH_RECIPE
    }


@pytest.mark.parametrize("case", WITH_RECIPE, ids=lambda case: case.name)
def test_a_recipes_lines_are_in_the_script_that_is_run(case):
    excerpt, _task = case.blocks()
    script = (case.code / "train.py").read_text()

    parts = excerpt.removeprefix("# In train.py\n").split("...\n")

    assert [part for part in parts if part not in script] == []


def test_all_tries_of_a_task_and_no_other_task_share_one_wandb_run():
    given = {}
    exec(
        code_blocks(sections(read("recipes.md"), 2)[TRACKING])[0], {"K8sTrainingJob": given.update}
    )

    K8sTrainingJob(**given)

    def run_id(instance, task_id="train"):
        task = K8sTrainingJob(task_id=task_id, conn_id="local", command=["true"], env=given["env"])
        return instance.run(task)["env"]["WANDB_RUN_ID"]

    first = run_id(instance := TaskInstance())

    assert re.fullmatch("[0-9a-f]{32}", first)
    assert run_id(instance) == first != run_id(instance, "other")
