"""The dataset directory: its conversion, its review history and its derived files."""

from rcod_data.dataset.conversion import ConversionResult, masks_to_boxes
from rcod_data.dataset.status import (
    DatasetCounts,
    DatasetStatus,
    dataset_status,
    get_former_training_ids,
    get_omitted_images,
)
from rcod_data.dataset.sync import sync_dataset

__all__ = [
    "ConversionResult",
    "DatasetCounts",
    "DatasetStatus",
    "dataset_status",
    "get_former_training_ids",
    "get_omitted_images",
    "masks_to_boxes",
    "sync_dataset",
]
