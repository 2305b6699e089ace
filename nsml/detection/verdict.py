"""From the evidence for two kinds of matter to a verdict."""

import math
from dataclasses import dataclass
from typing import Literal

from nsml.inference.evidence import Evidence

DECISIVE_ODDS = 100
LEAST_FIT_PROBABILITY = 1e-4

Answer = Literal["present", "absent", "inconclusive", "outside_models"]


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

    verdict: Answer
    probability: float
    log_bayes_factor: float
    log_bayes_factor_error: float
    reason: str
    present: Evidence
    absent: Evidence


def judge(present: Evidence, absent: Evidence, lead: float = -math.inf) -> Verdict:
    """`lead` is the log of the odds, at least, by which some third kind of matter beats both."""
    sides = present, absent
    nothing = math.nan, math.nan, math.nan
    if max(side.fit_probability for side in sides) < LEAST_FIT_PROBABILITY:
        reason = "No EOS of either kind fits these stars, so odds between the kinds mean nothing."
        return Verdict("outside_models", *nothing, reason, *sides)
    if lead > math.log(DECISIVE_ODDS):
        reason = (
            f"Other matter explains these stars over {DECISIVE_ODDS} times better than either "
            "kind, so odds between the kinds mean nothing."
        )
        return Verdict("outside_models", *nothing, reason, *sides)
    log_factor = present.log_evidence - absent.log_evidence
    if math.isnan(log_factor):
        reason = "Too few EOS were found that fit these stars to give reliable odds."
        return Verdict("inconclusive", *nothing, reason, *sides)

    error = math.hypot(present.error, absent.error)
    numbers = (1 + math.tanh(log_factor / 2)) / 2, log_factor, error
    answer, reason = decide(log_factor, error)
    if answer == "present" and lead > 0:
        answer = "inconclusive"
        reason += " But other matter explains these stars better still."
    return Verdict(answer, *numbers, reason, *sides)


def decide(log_factor: float, error: float) -> tuple[Answer, str]:
    """The answer that a log Bayes factor and its error allow, and the odds in a sentence."""
    side = "for" if log_factor > 0 else "against"
    odds = f"{math.exp(abs(log_factor)):.3g}" if abs(log_factor) < 690 else "over 1e+299"
    reason = f"The odds are {odds} to 1 {side}; a verdict needs {DECISIVE_ODDS} to 1"
    if abs(log_factor) < math.log(DECISIVE_ODDS):
        return "inconclusive", f"{reason}."
    if abs(log_factor) - 2 * error < math.log(DECISIVE_ODDS):
        return "inconclusive", f"{reason}, by twice their error."
    return "present" if log_factor > 0 else "absent", f"{reason}."
