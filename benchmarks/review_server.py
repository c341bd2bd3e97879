"""Running `rcod review --browser`, and calling its JSON API."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from common import RCOD

_opener = build_opener(ProxyHandler({}))


@contextmanager
def run_server(dataset: Path, *options: str) -> Iterator[str]:
    """Yield the URL of a server for `dataset`, and then end it with SIGTERM."""
    command = [RCOD, "review", str(dataset), "--browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()
            process.communicate()


def call_api(url: str, path: str, body: object = None) -> Any:
    """Return the response to a GET of `path`, or to a POST of `body`."""
    data = None if body is None else json.dumps(body).encode()
    with _opener.open(Request(f"{url}api/{path}", data)) as response:
        return json.load(response)


def wait_for_suggestions(url: str) -> None:
    """Return once the server has no embedding or fit in progress."""
    while call_api(url, "status")["suggestions"]["is_busy"]:
        time.sleep(0.02)
