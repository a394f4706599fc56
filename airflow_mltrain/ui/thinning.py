"""Makes a curve light enough to send and to draw."""

from collections.abc import Sequence

Point = tuple[float, float]


def thinned(curve: Sequence[Point], most: int) -> Sequence[Point]:
    """Keep both ends, and the lowest and the highest point of each stretch between them."""
    stretches, inner = max(1, (most - 2) // 2), len(curve) - 2
    if inner <= 2 * stretches:
        return curve
    values = [value for _, value in curve]
    kept = {0, len(curve) - 1}
    for each in range(stretches):
        places = range(1 + inner * each // stretches, 1 + inner * (each + 1) // stretches)
        kept.update(extreme(places, key=values.__getitem__) for extreme in (min, max))
    return [curve[place] for place in sorted(kept)]
