"""Dataset checks, the leak search, and the HTML report."""

from rcod_data.audit.check import CheckResult, check_dataset
from rcod_data.audit.issues import Issue, Leak
from rcod_data.audit.leak_removal import drop_leaks, restore_leaks
from rcod_data.audit.report.page import ReportSummary, write_report

__all__ = [
    "CheckResult",
    "Issue",
    "Leak",
    "ReportSummary",
    "check_dataset",
    "drop_leaks",
    "restore_leaks",
    "write_report",
]
