"""From the ambiguities of a mask to review flags with a calibrated risk."""

from math import exp, prod, sumprod

from msgspec import Struct

from rcod_data.masks.components import Point
from rcod_data.records import ReviewFlag

MERGED = "pieces merged"
KEPT_APART = "pieces kept apart"
TOUCHING = "objects may touch"
DROPPED = "small piece dropped"

Calibration = dict[str, list[float]]
"""For each flag kind, the intercept and the slopes of a logistic function of the evidence."""


class Ambiguity(Struct, frozen=True):
    """One way in which the boxes of a mask may be incorrect."""

    kind: str
    reason: str
    location: Point
    evidence: tuple[float, ...]
    is_mandatory: bool = False  # flagged however low the risk is

    def compute_probability(self, calibration: Calibration) -> float:
        """Return the probability that this ambiguity makes the boxes incorrect."""
        logit = sumprod(calibration[self.kind], (1, *self.evidence))
        return 1 / (1 + exp(min(-logit, 50)))


def combine_probabilities(probabilities: list[float]) -> float:
    """Return the probability that any of several independent events occurs."""
    return 1 - prod(1 - probability for probability in probabilities)


def build_flags(
    ambiguities: list[Ambiguity], calibration: Calibration, flag_risk: float
) -> tuple[ReviewFlag, ...]:
    """Return flags for the mandatory `ambiguities` and for those that reach `flag_risk`.

    The flags are sorted by risk. The first has the combined risk of all ambiguities, and is raised
    if that reaches `flag_risk`.
    """
    probabilities = [ambiguity.compute_probability(calibration) for ambiguity in ambiguities]
    total_risk = combine_probabilities(probabilities)
    ranked = sorted(zip(probabilities, ambiguities, strict=True), key=lambda pair: -pair[0])
    flags: list[ReviewFlag] = []
    for index, (probability, ambiguity) in enumerate(ranked):
        risk = probability if index else total_risk
        if ambiguity.is_mandatory or risk >= flag_risk:
            x, y = ambiguity.location
            risk = probability if flags else total_risk
            location = round(x), round(y)
            flags.append(ReviewFlag(ambiguity.kind, ambiguity.reason, round(risk, 3), location))
    return tuple(flags)
