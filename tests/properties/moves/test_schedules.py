"""`pytest tests/properties/moves -m slow` is the long form."""

import time

import pytest

from tests.properties.campaign import FIRST_SEED, SCHEDULES, hold
from tests.properties.moves.schedules import generate

pytestmark = pytest.mark.timeout(3600)

MANY = range(FIRST_SEED, FIRST_SEED + (SCHEDULES or 1000))


@pytest.mark.parametrize(
    "seeds",
    [pytest.param(range(12), id="few"), pytest.param(MANY, id="many", marks=pytest.mark.slow)],
)
def test_generated_schedules_break_no_promise(service, seeds, capsys):
    began = time.process_time()
    counts = hold(service, [generate(seed) for seed in seeds])
    shown = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
    with capsys.disabled():
        print(f"\nIn {time.process_time() - began:.0f} s of processor time: {shown}")
