"""File formats, as pure conversions."""
