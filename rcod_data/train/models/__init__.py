"""Grounding DINO and DETR behind the `Detector` interface."""
