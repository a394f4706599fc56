"""The one rule that tells from a metric's name whether less or more of it is better."""

import re
from typing import Literal

from .errors import BadArgument

Direction = Literal["min", "max"]


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(words.split())})\d*\b")


_LOSS = _any_of(r"\w*loss(?:es)?")
_LOWER = _any_of(
    r"\w*err(?:or)?s? perplexity ppl mae s?mape r?msl?e wer cer nll fid cross.?entropy bp[bc] brier"
)
_HIGHER = _any_of(
    r"\w*accuracy acc precision recall rewards? f1 auc(?:pr)? au(?:roc|prc) r2 \w*bleu rouge\w* "
    r"m?iou map ndcg mrr dice psnr ssim mcc"
)
# These turn a direction round, as in scikit-learn's `neg_log_loss`, but not reliably.
_UNSURE = _any_of("neg negative inverse reduction improvement gain drop decrease")


def direction(metric: str) -> Direction | None:
    """Give None where the name does not tell."""
    # Both spellings, since `valAcc` is two words and `mAP` is one.
    spellings = f"{metric} {re.sub(r'(?<=[a-z0-9])(?=[A-Z])', ' ', metric)}"
    words = re.sub(r"[^a-z0-9]+", " ", spellings.lower())
    if _UNSURE.search(words):
        return None
    if _LOSS.search(words):  # Whatever it is a loss of, as in `loss_iou`.
        return "min"
    is_lower, is_higher = bool(_LOWER.search(words)), bool(_HIGHER.search(words))
    return None if is_lower == is_higher else "min" if is_lower else "max"


def parse_direction(name: str, value: object) -> Direction:
    if (word := str(value).strip().lower()) not in ("max", "min"):
        raise BadArgument(name, value, "is neither 'max' nor 'min'.")
    return "max" if word == "max" else "min"
