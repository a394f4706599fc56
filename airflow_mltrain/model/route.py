"""One training, and the places where it may run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .errors import BadArgument, Refused
from .spec import JobSpec, PoolSpec, TargetName
from .urls import Url


@dataclass(frozen=True)
class Target:
    id: str
    """Stays the same when the list is put in another order."""
    name: TargetName
    spec: JobSpec
    """With a `pool`, its `placement` only stands in for the lease."""
    pool: PoolSpec | None = None
    """For a target that takes a lease of its own for each job."""
    try_for: float | None = None


@dataclass(frozen=True, kw_only=True)
class Route:
    """A limit is None where the user gave none."""

    targets: tuple[Target, ...]
    record: Url | None
    """The task's folder in its own storage. Only a single target can do without."""
    storage_conn_id: str | None = None
    output_uri: Url | None = None
    checkpoint_uri: Url | None = None
    """These two are the task's, which a target's nodes may be unable to reach."""
    finish_within: float | None = None
    expected_runtime: float | None = None
    max_queue_time: float | None = None
    max_cost: float | None = None

    @property
    def first(self) -> JobSpec:
        """For what all targets have in common."""
        return self.targets[0].spec

    def with_specs(self, change: Callable[[JobSpec], JobSpec]) -> "Route":
        targets = (replace(each, spec=change(each.spec)) for each in self.targets)
        return replace(self, targets=tuple(targets))

    def find(self, target_id: str) -> Target | None:
        return next((each for each in self.targets if each.id == target_id), None)


def named(target: object, error: Refused) -> Refused:
    """Have a refusal say which target it is about."""
    if isinstance(error, BadArgument):
        fix = error.fix
        if error.name.startswith("secrets["):
            fix = f"{fix or ''} For this target alone, give it its own secrets=.".strip()
        return BadArgument(f"On {target}, {error.name}", error.value, error.fault, fix)
    return Refused(f"On {target}: {error.problem}", error.fix)


@contextmanager
def naming(target: object) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise named(target, error) from None
