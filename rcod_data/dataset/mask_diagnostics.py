"""Detection of masks that were passed as the wrong kind, or with the wrong polarity."""

from collections.abc import Mapping

from rcod_data.errors import RcodError
from rcod_data.masks.flags import INVERTED, LABEL_MAP_AS_MASK, SEMANTIC_AS_INSTANCES
from rcod_data.records import MaskAnalysis, ReviewFlag
from rcod_data.sources.pairing import ImageMaskPair

Analyses = Mapping[ImageMaskPair, MaskAnalysis]

_MIN_SEMANTIC_FRACTION = 0.05  # of the masks with objects; real instances are sometimes far apart
_SEMANTIC_HINT = "--semantic DIR --classes FILE"


def require_correct_polarity(analyses: Analyses, *, is_inverted: bool) -> None:
    """Raise `RcodError` if most masks look inverted.

    Args:
        analyses: The analysis of each pair.
        is_inverted: Whether the masks were read with a stored `--invert`.
    """
    # A mask that is foreground everywhere fits both polarities.
    informative = {
        pair: analysis
        for pair, analysis in analyses.items()
        if analysis.objects and not (INVERTED in analysis.flags and _is_full(analysis))
    }
    pairs = _list_flagged_pairs(informative, INVERTED)
    if len(pairs) > len(informative) / 2:
        fix = "Pass --invert if black is the foreground, or --no-invert if the masks are correct."
        if is_inverted:
            fix = "The previous run used --invert. Pass --no-invert, or --invert to confirm it."
        raise RcodError(
            f"{pairs[0].mask}: looks inverted, because its foreground covers the image border, as "
            f"in {len(pairs):,} of {len(analyses):,} masks. {fix}"
        )


def list_mask_notes(analyses: Analyses, invert: bool | None) -> list[str]:
    """Return hints about the masks of `analyses`, which were read with the option `invert`."""
    notes = []
    object_count = sum(bool(analysis.objects) for analysis in analyses.values())
    if invert is not False and (pairs := _list_flagged_pairs(analyses, INVERTED)):
        fix = "Check that --invert applies to them." if invert else "--invert inverts all masks."
        notes.append(f"Masks that look inverted: {len(pairs):,}, such as {pairs[0].mask}. {fix}")
    if pairs := _list_flagged_pairs(analyses, LABEL_MAP_AS_MASK):
        notes.append(
            f"Masks that look like label maps: {len(pairs):,}, such as {pairs[0].mask}. Pass them, "
            "with --images DIR, as --instances DIR if each value is one object, or as "
            f"{_SEMANTIC_HINT} if each value is a class."
        )
    pairs = [
        pair
        for pair in _list_flagged_pairs(analyses, SEMANTIC_AS_INSTANCES)
        if pair.instances and not pair.semantic
    ]
    if len(pairs) > _MIN_SEMANTIC_FRACTION * object_count:
        notes.append(
            f"Instance masks in which one value covers distant regions: {len(pairs):,}, such as "
            f"{pairs[0].instances[0]}. If each value is a class, pass them as {_SEMANTIC_HINT}."
        )
    if not object_count:
        notes.append("Every mask is empty, so there is no box. Check the mask directory.")
    return notes


def _list_flagged_pairs(analyses: Analyses, flag: ReviewFlag) -> list[ImageMaskPair]:
    return [pair for pair, analysis in analyses.items() if flag in analysis.flags]


def _is_full(analysis: MaskAnalysis) -> bool:
    area = sum(component.area for proposal in analysis.objects for component in proposal.pieces)
    return area >= analysis.width * analysis.height
