"""What the operator tells the backend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    partition: str
