"""Turns a limit in money into a limit in time, which a service can enforce."""

from typing import Self

from msgspec import Struct


class Price(Struct, frozen=True):
    """For one node and one hour."""

    estimate: float
    ceiling: float
    """What the price cannot exceed. It is above the estimate only for spot nodes."""

    @classmethod
    def fixed(cls, per_hour: float) -> Self:
        return cls(per_hour, per_hour)

    def cost(self, node_seconds: float) -> float:
        return round(self.estimate * node_seconds / 3600, 6)

    def most(self, nodes: int, seconds: float) -> float:
        return self.ceiling * nodes * seconds / 3600

    def seconds_for(self, amount: float, nodes: int) -> float:
        return amount / (self.ceiling * nodes) * 3600
