"""Self-contained copies of a dataset, for other trainers."""

from rcod_data.export.exporter import ExportSummary, copy_coco, export_dataset

__all__ = ["ExportSummary", "copy_coco", "export_dataset"]
