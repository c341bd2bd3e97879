"""The choices and defaults of evaluation, which the command line imports without numpy."""

from typing import Literal

ClassIds = Literal["auto", "dataset", "0-based", "1-based"]
TableFormat = Literal["markdown", "latex", "csv"]

DEFAULT_COLUMNS = ("mAP", "AP50", "AP75", "APm", "APl")
DEFAULT_THRESHOLD = 0.3
