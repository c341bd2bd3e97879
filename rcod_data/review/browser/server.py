"""Serving the page on the loopback interface until the process is interrupted."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from waitress import wasyncore
from waitress.server import create_server

from rcod_data.dataset.annotations import resolve_annotations
from rcod_data.dataset.editor import DatasetEditor
from rcod_data.errors import RcodError, SkippedFile
from rcod_data.records import UNLABELLED
from rcod_data.review.browser.app import MAX_REQUEST_BYTES, create_app
from rcod_data.review.browser.session import BrowserSession
from rcod_data.review.review_queue import QueueFilter, select_queue
from rcod_data.review.suggestions import ReferenceDataset

_HOST = "127.0.0.1"
_THREAD_COUNT = 6  # a browser opens as many connections


def open_socket(port: int) -> socket.socket:
    """Return a listening socket on `port` of the loopback interface, or with 0 on a free port.

    Raises:
        RcodError: If `port` is invalid, in use or reserved.
    """
    if not 0 <= port <= 65535:
        raise RcodError(f"--port must be from 0 to 65535, got {port}.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise RcodError(f"--port {port}: cannot be used ({reason}). Pass another.") from error


def serve_dataset(
    dataset: Path,
    listener: socket.socket,
    on_ready: Callable[[str], object],
    *,
    all_images: bool,
    queue_filter: QueueFilter,
    suggest: bool,
    reference: ReferenceDataset | None,
) -> list[SkippedFile]:
    """Serve the review page until SIGINT or SIGTERM. Only the history is written.

    Args:
        dataset: A directory that `masks_to_boxes` wrote.
        listener: The result of `open_socket`.
        on_ready: Is called with the page's URL once requests are accepted.
        all_images: Whether to queue unflagged images and labelled boxes too.
        queue_filter: Restricts the images.
        suggest: Whether to start embedding at once even if the dataset has no class list.
        reference: More labelled boxes for the suggestions.

    Returns:
        The images that could not be embedded.

    Raises:
        RcodError: If the dataset or `queue_filter` is invalid.
    """
    editor, keys = DatasetEditor(dataset), None
    if queue_filter != QueueFilter():
        resolved = resolve_annotations(editor.state)
        keys = set(select_queue(editor.state, resolved, queue_filter, all_images=True))
    all_images = all_images or bool(queue_filter.names)
    session = BrowserSession(editor, all_images=all_images, keys=keys, reference=reference)
    try:
        if suggest or UNLABELLED not in editor.state.classes.categories:
            session.update_suggestions()
        _run_server(session, listener, on_ready)
    finally:
        skipped = session.close()
    return skipped


def _run_server(
    session: BrowserSession, listener: socket.socket, on_ready: Callable[[str], object]
) -> None:
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns about every burst
    token = secrets.token_urlsafe(24)
    channels: dict[int, socket.socket] = {}
    server = create_server(
        create_app(session, token),
        channels,
        sockets=[listener],
        threads=_THREAD_COUNT,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    try:
        with suppress(KeyboardInterrupt), _convert_termination_to_interrupt():
            on_ready(f"http://{_HOST}:{listener.getsockname()[1]}/{token}/")
            server.run()
    finally:
        server.task_dispatcher.shutdown()  # waits for a write that is in progress
        wasyncore.close_all(channels)


@contextmanager
def _convert_termination_to_interrupt() -> Iterator[None]:
    """SIGINT is included because a shell starts a background job with it ignored."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
