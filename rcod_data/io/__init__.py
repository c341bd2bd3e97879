"""File access: atomic writes, size-limited reads, output directories and image codecs."""
