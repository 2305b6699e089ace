"""From the evidence for two kinds of matter to a verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from nsml.inference.evidence import ENOUGH_EOS, Evidence

DECISIVE_ODDS = 100
LEAST_FIT_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Verdict:
    """Whether the stars hold something. The numbers are NaN where they would mean nothing.

    Attributes:
        probability: That they do, from even prior odds.
        log_bayes_factor: Natural log, positive for presence.
        log_bayes_factor_error: Its Monte Carlo standard error.
        reason: The verdict in a sentence.
        present, absent: The evidence for each answer.
    """

    verdict: Literal["present", "absent", "inconclusive", "outside_models"]
    probability: float
    log_bayes_factor: float
    log_bayes_factor_error: float
    reason: str
    present: Evidence
    absent: Evidence


def judge(present: Evidence, absent: Evidence) -> Verdict:
    sides = present, absent
    nothing = math.nan, math.nan, math.nan
    if max(side.fit_probability for side in sides) < LEAST_FIT_PROBABILITY:
        reason = "No EOS of either kind fits these stars, so odds between the kinds mean nothing."
        return Verdict("outside_models", *nothing, reason, *sides)
    if min(side.effective_count for side in sides) < ENOUGH_EOS:
        reason = "Too few EOS of the populations fit these stars to give reliable odds."
        return Verdict("inconclusive", *nothing, reason, *sides)

    log_factor = present.log_evidence - absent.log_evidence
    error = math.hypot(present.error, absent.error)
    numbers = (1 + math.tanh(log_factor / 2)) / 2, log_factor, error
    side = "for" if log_factor > 0 else "against"
    odds = math.exp(min(abs(log_factor), 700))
    reason = f"The odds are {odds:.3g} to 1 {side}; a verdict needs {DECISIVE_ODDS} to 1."
    if abs(log_factor) - 2 * error < math.log(DECISIVE_ODDS):
        return Verdict("inconclusive", *numbers, reason, *sides)
    return Verdict("present" if log_factor > 0 else "absent", *numbers, reason, *sides)
