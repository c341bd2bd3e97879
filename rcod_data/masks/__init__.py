"""From mask files to proposed boxes: read, find pieces, group, flag."""
