"""Turn a Bayes factor for a wider rule into a verdict, and print it so that the verdict follows from it."""

import math
from enum import Enum

STRONG = math.log(20)  # the log Bayes factor that Kass and Raftery grade as strong evidence


class Verdict(Enum):
    """What the evidence says of one word of a rule."""

    NEEDED = "needed"
    UNDECIDED = "undecided"
    NOT_NEEDED = "not needed"


def verdict(log_bayes_factor: float) -> Verdict:
    """Judge a word by the log Bayes factor for the rule without it."""
    if log_bayes_factor > STRONG:
        return Verdict.NOT_NEEDED
    if log_bayes_factor < -STRONG:
        return Verdict.NEEDED
    return Verdict.UNDECIDED


def bayes_factor_text(log_bayes_factor: float) -> str:
    """Write a Bayes factor in three digits, or in more where rounding would change its verdict."""
    exponent = log_bayes_factor / math.log(10)
    if abs(exponent) >= 3:
        return f"10^{exponent:.0f}"
    for digits in range(3, 18):
        text = f"{math.exp(log_bayes_factor):.{digits}g}"
        if verdict(math.log(float(text))) == verdict(log_bayes_factor):
            break
    return text
