"""Reviewing a dataset's boxes and classes."""

from rcod_data.review.review_queue import QueueFilter
from rcod_data.review.revision_log import ImageHistory, get_image_history
from rcod_data.review.session import ReviewResult, review

__all__ = ["ImageHistory", "QueueFilter", "ReviewResult", "get_image_history", "review"]
