"""How trainers write their checkpoints, as sequences of writes with pauses between them."""

import functools
import hashlib
import io
import json
import shutil
import zipfile
from typing import NamedTuple


class Shape(NamedTuple):
    files: str
    """In the order of writing. `1:` is rank 1's, `#` the step and `@` a hash."""
    resume_from: str
    draft: tuple[str, str] | None = None
    """What is renamed when it is whole, and its name until then."""
    marker: str | None = None
    is_known: bool = True

    @property
    def nodes(self):
        return 2 if "1:" in self.files else 1

    def of(self, step):
        """The rank, name and content of each file of a save."""
        for item in numbered(self.files, step).split():
            rank, _, name = item.rpartition(":")
            yield int(rank or 0), name, content(name.rpartition("/")[2], step)


def inside(folder, files):
    items = (item.rpartition(":") for item in files.split())
    return " ".join(f"{rank}{colon}{folder}/{name}" for rank, colon, name in items)


_TRAINER = "config.json model.safetensors optimizer.pt scheduler.pt"
_HUGGING_FACE = inside("checkpoint-#", f"{_TRAINER} rng_state.pth trainer_state.json")
_DISTRIBUTED = "__0_0.distcp 1:__1_0.distcp .metadata"
_ZERO = "zero_pp_rank_{}_mp_rank_00_optim_states.pt"
_DEEPSPEED = f"mp_rank_00_model_states.pt {_ZERO.format(0)} 1:{_ZERO.format(1)}"
SHAPES = {
    "Hugging Face": Shape(_HUGGING_FACE, "checkpoint-#"),
    "Hugging Face, renamed": Shape(
        _HUGGING_FACE, "checkpoint-#", ("checkpoint-#", "tmp-checkpoint-#")
    ),
    "Hugging Face, a late rank": Shape(
        inside("checkpoint-#", f"{_TRAINER} rng_state_0.pth trainer_state.json 1:rng_state_1.pth"),
        "checkpoint-#",
    ),
    "distributed": Shape(inside("step-#", _DISTRIBUTED), "step-#"),
    "distributed, in place": Shape(inside("last", _DISTRIBUTED), "last"),
    "DeepSpeed": Shape(inside("global_step#", _DEEPSPEED) + " latest", ""),
    "Orbax": Shape(
        inside("#", "state/d/@ state/manifest.ocdbt _CHECKPOINT_METADATA commit_success.txt"),
        "#",
        ("#", "#.orbax-checkpoint-tmp"),
    ),
    "Lightning": Shape("version_0/epoch=#-step=#0.ckpt", "version_0/epoch=#-step=#0.ckpt"),
    "Keras, in place": Shape("model.keras", "model.keras"),
    "Keras's backup": Shape("backup/latest.weights.h5 backup/training_metadata.json", "backup"),
    "torch.save": Shape("step-#.pt", "step-#.pt"),
    "torch.save, in place": Shape("checkpoint.pt", "checkpoint.pt"),
    "torch.save, renamed": Shape("last.pt", "last.pt", ("last.pt", "last.pt.tmp")),
    "a marker": Shape(inside("step-#", "weights 1:shard-1 done"), "step-#", marker="step-*/done"),
    "a marker, in place": Shape("encoder decoder head done", "", marker="done"),
    "unknown, in place": Shape("encoder decoder head", "", is_known=False),
    "unknown, two files": Shape("model.pt optimizer.pt", "", is_known=False),
    "unknown, numbered": Shape("model_#.ubj", "", is_known=False),
}


def numbered(text, step):
    return text.replace("#", str(step)).replace("@", hashlib.sha1(bytes(step)).hexdigest())


@functools.cache
def content(name, step):
    body = f"{name} of step {step:05d};".encode() * 20
    if name in ("done", "commit_success.txt"):
        return b""
    if name == "latest":
        return f"global_step{step}".encode()
    if name.endswith(".distcp"):
        return content("tensor.pt", step) * 2
    if name.endswith(".json"):
        return json.dumps({"step": step, "text": body.decode()}).encode()
    if name.endswith(".safetensors"):
        header = json.dumps({"w": {"data_offsets": [0, len(body)]}}).encode()
        return len(header).to_bytes(8, "little") + header + body
    if not name.endswith((".pt", ".pth", ".ckpt", ".keras")):
        return body
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        sign = b"pytorch-lightning_version" if name.endswith(".ckpt") else b""
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), sign + body)
    return buffer.getvalue()


class Habits(NamedTuple):
    period: float
    """Seconds of training between two saves."""
    pause: float
    """The longest usual pause within a save."""
    is_slow: bool
    """Whether a save now and then rests for longer than the quiet time."""
    is_chatty: bool
    keeps: int
    """How many numbered checkpoints it keeps."""

    @property
    def is_regular(self):
        """Whether its pauses alone tell one save from the next."""
        return not self.is_slow and self.period > 8 * self.pause

    @classmethod
    def drawn(cls, random):
        return cls(
            period=random.choice([0.3, 1, 3, 4.6, 8, 14]),
            pause=random.choice([0.03, 0.25]),
            is_slow=random.random() < 0.5,
            is_chatty=random.random() < 0.5,
            keeps=random.choice([1, 2, 1000]),
        )


class Trainer:
    """`steps` does the work, and yields the seconds of each pause."""

    def __init__(self, shape, habits, disks, random, on_whole):
        self.is_saving = False
        self._shape, self._habits, self._disks = shape, habits, disks
        self._random, self._on_whole = random, on_whole

    def steps(self, step):
        while True:
            for _ in range(3):
                yield self._habits.period / 3
                self._log()
            step += 1
            self.is_saving = True
            yield from self._save(step)
            self._on_whole(step)
            self.is_saving = False
            if "#" in self._shape.resume_from + self._shape.files and step > self._habits.keeps:
                yield from self._remove(step - self._habits.keeps)

    def _save(self, step):
        final, draft = (numbered(name, step) for name in self._shape.draft or ("", ""))
        files = list(self._shape.of(step))
        for rank, name, data in files:
            disk, written = self._disks[rank], draft + name.removeprefix(final)
            if name.endswith(".metadata"):
                written += ".tmp"
            disk.open.add(written)
            for mode, part in (("wb", b""), ("ab", data[:100]), ("ab", data[100:])):
                disk.write(written, part, mode)
                yield self._pause()
            disk.open.remove(written)
            if name.endswith(".metadata"):
                (disk.folder / written).replace(disk.folder / name)
            if draft or name != files[-1][1]:
                yield self._pause()
        if draft:
            (self._disks[0].folder / draft).replace(self._disks[0].folder / final)

    def _remove(self, step):
        names = [name for _, name, _ in self._shape.of(step) if name != "latest"]
        for name in self._random.sample(names, len(names)):
            for disk in self._disks:
                (disk.folder / name).unlink(missing_ok=True)
            yield self._random.uniform(0, 0.05)
        if self._shape.draft:
            shutil.rmtree(self._disks[0].folder / numbered(self._shape.draft[0], step), True)

    def _pause(self):
        if self._habits.is_slow and self._random.random() < 0.12:
            self._log()
            return self._random.uniform(5.5, 9)
        return self._random.uniform(0, self._habits.pause)

    def _log(self):
        if self._habits.is_chatty:
            self._disks[0].write("runs/events.out.tfevents.1.host", b"event", "ab")
            self._disks[0].write("metrics.csv", b"1,2\n", "ab")
