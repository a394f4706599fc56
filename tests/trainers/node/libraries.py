"""Where each library takes a step and where it saves, so that it can be watched from outside."""

import sys
from collections.abc import Callable
from typing import NamedTuple


class Call(NamedTuple):
    function: str
    """Written as `module:Class.method`."""
    step: Callable
    """From the call's arguments to the training's step, as its checkpoints count them."""


class Place(NamedTuple):
    """A place inside a save: just before the `nth` call of a function, on one rank."""

    function: str
    nth: int = 1
    rank: int = 0


class Library(NamedTuple):
    trains: Call
    saves: Call
    files: str
    """A regular expression for the files of the checkpoint at `{step}`."""
    places: tuple[Place, ...]
    steps_per_save: int = 4


def _global(name):
    """A plain loop keeps its step nowhere but in the script."""
    return getattr(sys.modules["__main__"], name)


_EPOCH = Call("keras.callbacks:CallbackList.on_epoch_begin", lambda _, epoch, *__: epoch)
_SHARDS = "torch.distributed.checkpoint.filesystem"

LIBRARIES = {
    "hugging_face": Library(
        Call("transformers:Trainer.training_step", lambda self, *_: self.state.global_step),
        Call("transformers:Trainer._save_checkpoint", lambda self, *_: self.state.global_step),
        r"out/checkpoint-{step}/.*",
        (
            Place("transformers:TrainerState.save_to_json"),
            Place("transformers:Trainer._save_optimizer_and_scheduler"),
            Place("dataclasses:asdict"),  # trainer_state.json is open, and still empty.
            Place("transformers:Trainer._save_rng_state"),
        ),
    ),
    "lightning": Library(
        Call("lightning:LightningModule.optimizer_step", lambda self, *_: self.global_step),
        Call("lightning:Trainer.save_checkpoint", lambda self, *_: self.global_step),
        r"lightning_logs/version_\d+/checkpoints/epoch=\d+-step={step}\.ckpt",
        # It copies the file from TMPDIR, where that is another file system.
        (Place("os:sendfile", 3), Place("os:sendfile", 1)),
    ),
    "keras_backup": Library(
        _EPOCH,
        Call("keras.callbacks:BackupAndRestore._save_model", lambda self: self._current_epoch),
        r"backup/.*",
        (
            Place("keras.src.utils.file_utils:File"),  # New weights, beside the old epoch.
            Place("h5py:Group.__setitem__", 3),
        ),
        steps_per_save=1,
    ),
    "keras_file": Library(
        _EPOCH,
        Call("keras.callbacks:ModelCheckpoint.on_epoch_end", lambda _, epoch, *__: epoch + 1),
        r"run/model\.keras",
        (Place("zipfile:ZipFile._write_end_record"), Place("h5py:Group.__setitem__", 3)),
        steps_per_save=1,
    ),
    "torchrun": Library(
        Call("torch.nn.parallel:DistributedDataParallel.forward", lambda *_: _global("step") - 1),
        Call("torch.distributed.checkpoint:save", lambda state: state["step"]),
        r"checkpoints/step-{step}/.*",
        (
            Place(f"{_SHARDS}:_write_item", 3, rank=1),
            Place(f"{_SHARDS}:FileSystem.rename"),
            Place(f"{_SHARDS}:_write_item", 3),
        ),
    ),
    "orbax": Library(
        Call("orbax.checkpoint:CheckpointManager.save", lambda _, step: step - 1),
        Call("orbax.checkpoint:CheckpointManager._finalize", lambda _, step, *__: step),
        r"checkpoints/{step}(\.orbax[^/]*)?/.*",
        (Place("orbax.checkpoint._src.path.async_path:rename"),),
    ),
    # Its save is one call into C++, which has no place to pause in. model_N has N + 1 rounds.
    "xgboost": Library(
        Call("xgboost:Booster.update", lambda self, *_: max(self.num_boosted_rounds() - 1, 0)),
        Call("xgboost:Booster.save_model", lambda self, *_: self.num_boosted_rounds() - 1),
        r"checkpoints/model_{step}\.ubj",
        (),
    ),
}
