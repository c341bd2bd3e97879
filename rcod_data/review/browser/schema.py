"""The requests and responses of the JSON API. `docs/browser.md` describes them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rcod_data.boxes import Box
from rcod_data.records import ReviewFlag

MAX_PAGE_SIZE = 48

type View = Literal["boxes", "classes"]
type BoxAction = Literal["confirm", "merge", "split", "exclude", "include", "defer"]


class ItemReference(Struct, frozen=True):
    """An image or one of its boxes, as a page showed it."""

    key: str
    version: str
    box: Annotated[int, Meta(ge=0)] | None = None


class ItemsRequest(Struct, frozen=True):
    """The part that all requests about items share."""

    items: Annotated[list[ItemReference], Meta(min_length=1, max_length=MAX_PAGE_SIZE)]


class BoxesRequest(ItemsRequest, frozen=True):
    """Applies `action` to each image."""

    action: BoxAction


class ClassesRequest(ItemsRequest, frozen=True):
    """Assigns the class `label` to each box."""

    label: Annotated[str, Meta(max_length=200)]


class SkipRequest(ItemsRequest, frozen=True):
    """Postpones each item, or with `rejected_label` stops suggesting that class for it."""

    rejected_label: str | None = None


class Suggestion(Struct, frozen=True):
    """A class with its estimated probability."""

    label: str
    confidence: float


class Item(Struct, kw_only=True):
    """One tile: an image in the boxes view, or a box in the classes view."""

    key: str
    version: str  # changes with the image's content, mask or boxes
    box: int | None  # the index of the box among those of the image
    name: str
    size: tuple[int, int]
    region: Box  # the part of the image that `url` shows
    url: str
    zoom_url: str
    boxes: list[Box]
    outlines: list[list[int]]  # the x and y of each vertex
    flags: list[ReviewFlag]
    is_excluded: bool
    suggestions: list[Suggestion] = []


class Progress(Struct, frozen=True):
    """Counts of images in the boxes view, and of boxes in the classes view."""

    done: int
    remaining: int


class SuggestionStatus(Struct, frozen=True):
    """The state of the background work."""

    is_busy: bool = False  # embeddings or a fit are being computed
    message: str = ""


class Status(Struct, frozen=True, kw_only=True):
    """The state of the whole review."""

    name: str
    boxes: Progress
    classes: Progress
    deferred: int  # the number of images that are left for LabelMe
    class_names: list[str]
    has_fixed_classes: bool
    suggestions: SuggestionStatus


class Page(Struct, frozen=True, kw_only=True):
    """The items that are shown together."""

    items: list[Item]
    is_grouped: bool  # one action probably fits all items, so they start selected
    label: str | None = None  # the class that is proposed for all items
    suggestions: list[Suggestion] = []
    prefetch: list[str]  # the image URLs that the next page will probably have
    status: Status


class ActionResult(Struct, frozen=True, kw_only=True):
    """The response to an edit or an undo, which is in the review history by then."""

    action: int | None  # the action's number, or None if there was nothing to undo
    result: str  # a class, or the past tense of a box action
    items: list[Item]  # the images after a box action
    status: Status
