"""What the name of a file tells about it. Names are relative to the folder, and use `/`."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Collection, Iterable

from .files import is_within
from .protocol.selection import base_name

WEIGHTS = (
    *(".safetensors", ".bin", ".pt", ".pth", ".pth.tar", ".ckpt", ".distcp", ".nemo", ".gguf"),
    *(".keras", ".h5", ".hdf5", ".pb", ".tflite", ".onnx", ".msgpack", ".npz", ".pdparams"),
    *(".pkl", ".pickle", ".joblib", ".skops", ".ubj", ".bst", ".cbm", ".model"),
)
_PLAIN_LOG = re.compile(
    r"\.tfevents\.[^/]*$|\.log$|[._-]logs?\.txt$"
    r"|(^|/)(nohup\.out|std(out|err)(\.txt)?|logs?([._-][^/]*)?\.txt)$"
)
_REPORT = re.compile(
    r"(^|/)(wandb/|hparams\.yaml$)|\.([ct]sv|jsonl|png|jpe?g|gif|svg|html)$|progress\.txt$"
    r"|(metrics|results|history|loss(es)?|scores)\.(json|txt)$|(predictions|preds)\.\w+$"
)
_NOTE = re.compile(
    r"\.(ya?ml|toml|ini|cfg|md|py|sh)$|(config|args|params|opts?|settings)\.(json|txt)$"
    r"|(^|/)(training_args\.bin|last_checkpoint|(tokenizer|spiece|sentencepiece|vocab)[^/]*)$"
    r"|(tokens|merges|class(es|_)|label)[^/]*\.(json|txt)$"
)
_DRAFT = re.compile(r"\.tmp(/|$)|\.orbax-checkpoint-tmp|(^|/)(tmp-checkpoint-\d|\.tmp\w{6}$)")
_STEP = re.compile(
    r"(?i)(?<![a-z])((?:checkpoint|ckpt|snapshot|step|epoch|iter|iteration)[._=-]?)\d+"
)
_PART = re.compile(r"(?i)(shard|part|rank|layer|chunk|worker|node)[._-]?\d|\d-of-\d")
_COMPANION = re.compile(
    r"(?i)(?<![a-z])(optim(izer)?|sched(uler)?|scaler|rng|random_state)s?(?![a-z])"
)
_MODEL = re.compile(r"(?i)model|weights|params|policy|checkpoint|ckpt")
_HASH = re.compile(r"[0-9a-f]{12}")
_NUMBER = re.compile(r"\d+(\.\d+)?")
_SAYS_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt")
_CHOSEN = re.compile(r"(?i)best|\d\.\d|(fold|seed|trial)[._=-]?\d+$")
"""Kept for its score, or one of several results."""


def is_plain_log(name: str) -> bool:
    """An event file or a text log, which nobody would take for a training's product."""
    return bool(_PLAIN_LOG.search(name))


def is_log(name: str) -> bool:
    """What trainers write between their saves: a plain log, a table of metrics, or a plot."""
    return bool(_PLAIN_LOG.search(name) or _REPORT.search(name))


def is_note(name: str) -> bool:
    """Settings and vocabularies. They may be part of a checkpoint, but alone they make none."""
    return bool(_NOTE.search(name))


def is_draft(name: str) -> bool:
    """A file that is to be renamed when it is whole, or that lies in such a folder."""
    return bool(_DRAFT.search(name))


def is_weights(name: str) -> bool:
    return name.endswith(WEIGHTS) and not is_note(name) and not is_log(name)


def says_model(name: str) -> bool:
    return bool(_MODEL.search(base_name(name)))


def is_companion(name: str) -> bool:
    """What is saved with a model, and is of no use alone, such as an optimizer's state."""
    return bool(_COMPANION.search(base_name(name)))


def evidence(names: Iterable[str], marker: str | None = None) -> set[str]:
    """Those that can tell of a save. Logs can only where nothing else holds the progress."""
    final = {name for name in names if not is_draft(name)}
    markers = {name for name in final if marker and fnmatchcase(base_name(name), base_name(marker))}
    told = {name for name in final if not is_log(name)} | markers
    if all(map(is_note, told)):
        told = {name for name in final if not is_plain_log(name)}
    return told or final


def names_a_step(name: str) -> bool:
    """As `checkpoint-500` does, and `fold-2` does not."""
    return bool(_STEP.search(name))


def without_steps(name: str) -> str:
    """The same for all saves of one series, and not for those of another fold or shard."""
    return _STEP.sub(r"\1#", name)


def names_a_part(name: str) -> bool:
    """Whether its number counts the pieces of one save, and not the saves."""
    return bool(_PART.search(name))


def shape(name: str) -> str:
    """The same for names that differ only in their numbers."""
    return _NUMBER.sub("#", name)


def is_numbered(name: str) -> bool:
    return bool(_NUMBER.search(base_name(name)))


def is_random(name: str) -> bool:
    """Whether it holds a hash or a UUID."""
    return bool(_HASH.search(name))


def parent(name: str) -> str:
    return name.rpartition("/")[0]


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def ancestors(name: str) -> list[str]:
    """From the top, which is `""`, down to `name` itself."""
    parts = name.split("/") if name else []
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def numbered_checkpoints(
    files: Collection[str], within: str, known: Collection[str]
) -> dict[str, list[str]]:
    """Each with its files. What may be a product, as `fold-2/` or `epoch-3.png`, is none."""
    layouts = {path for path in known if is_numbered(path) and path not in files}
    found: dict[str, list[str]] = {}
    for name in files:
        if is_within(name, within):
            below = (at for at in ancestors(name) if len(at) > len(within))
            steps = (at for at in below if at in layouts or names_a_step(base_name(at)))
            if path := next(steps, None):
                found.setdefault(path, []).append(name)
    return {
        path: inside
        for path, inside in found.items()
        if not _CHOSEN.search(base_name(path))
        and (
            path in layouts
            or any(map(is_weights, inside))
            or (_SAYS_CHECKPOINT.search(base_name(path)) and not all(map(is_log, inside)))
        )
    }
