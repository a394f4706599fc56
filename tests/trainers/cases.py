"""The scripts under test. Each runs with the arguments of its recipe in the manual."""

from dataclasses import dataclass, field
from pathlib import Path

from tests.docs.pages import code_blocks, read, sections
from tests.trainers.node.libraries import LIBRARIES

SAVES = 48
"""More than the starts that are killed can make, so that the last one has work left."""
# The rest of a recipe says where it runs.
_ABOUT_THE_SCRIPT = (
    "command",
    "output_dir",
    "checkpoint_dir",
    "checkpoint_marker",
    "nodes",
    "metric_patterns",
)


@dataclass(frozen=True)
class Case:
    name: str
    recipe: str | None
    """Its heading in docs/recipes.md."""
    model: str
    """The file that must be in `output_uri`."""
    hyperparameters: dict
    kills: int = 10
    own_arguments: dict = field(default_factory=dict)

    @property
    def code(self):
        return Path(__file__).with_name("scripts") / self.name

    @property
    def library(self):
        return LIBRARIES[self.name]

    def blocks(self):
        """Give the recipe's lines of the script, and its task."""
        return code_blocks(sections(read("recipes.md"), 2)[self.recipe])

    def arguments(self):
        given = dict(self.own_arguments)
        if self.recipe:
            exec(self.blocks()[1], {"K8sTrainingJob": given.update})
        return {
            **{name: given[name] for name in _ABOUT_THE_SCRIPT if name in given},
            "hyperparameters": {**given.get("hyperparameters", {}), **self.hyperparameters},
            "code": str(self.code),
        }


HUGGING_FACE = Case(
    "hugging_face",
    "Hugging Face",
    "model.safetensors",
    {
        "max_steps": 4 * SAVES,
        "save_steps": 4,
        "save_total_limit": 2,
        "report_to": "tensorboard",
        "logging_steps": 1,
        "disable_tqdm": "true",
    },
)
CASES = [
    HUGGING_FACE,
    Case("lightning", "Lightning", "weights.pt", {"epochs": SAVES}),
    Case("keras_backup", "Keras", "model.keras", {"epochs": SAVES}),
    Case("torchrun", "PyTorch with torchrun", "weights.pt", {"steps": 4 * SAVES}),
    Case("orbax", "JAX with Orbax", "weights.npy", {"steps": 4 * SAVES}, kills=3),
    Case("xgboost", "XGBoost", "model.json", {"rounds": 4 * SAVES}, kills=3),
    Case(
        "keras_file",
        None,
        "model.keras",
        {"epochs": SAVES},
        kills=3,
        own_arguments={
            "command": ["python", "train.py", "--resume=$MLTRAIN_RESUME_FROM"],
            "output_dir": "run",
            "checkpoint_dir": "run",
        },
    ),
]
