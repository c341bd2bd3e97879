"""Trains and evaluates rcod_data/masks/scorer.json. See docs/grouping.md."""
