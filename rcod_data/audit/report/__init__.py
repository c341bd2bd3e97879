"""The self-contained HTML report."""

from rcod_data.audit.report.page import ReportSummary, write_report

__all__ = ["ReportSummary", "write_report"]
