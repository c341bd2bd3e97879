"""Formatting shared by the messages about a source."""

from collections.abc import Sequence

_MAX_EXAMPLES = 5


def format_examples(names: Sequence[str]) -> str:
    """Return the first few `names`, separated by commas, and the number of the others."""
    remaining_count = len(names) - _MAX_EXAMPLES
    examples = ", ".join(names[:_MAX_EXAMPLES])
    return f"{examples} and {remaining_count:,} more" if remaining_count > 0 else examples
