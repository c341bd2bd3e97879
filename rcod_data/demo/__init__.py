"""A small synthetic camouflage dataset, and the pipeline run on it."""

from rcod_data.demo.pipeline import DemoResult, run_demo
from rcod_data.demo.synthetic import write_demo_source

__all__ = ["DemoResult", "run_demo", "write_demo_source"]
