"""The Flask application: access control and routes."""

import secrets

import msgspec
from flask import Blueprint, Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from rcod_data.boxes import Box
from rcod_data.errors import RcodError
from rcod_data.review.browser.edits import StaleItemError
from rcod_data.review.browser.items import ZOOM_SIZE, render_thumbnail
from rcod_data.review.browser.schema import (
    MAX_PAGE_SIZE,
    BoxesRequest,
    ClassesRequest,
    SkipRequest,
    View,
)
from rcod_data.review.browser.session import BrowserSession

MAX_REQUEST_BYTES = 1_000_000
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(session: BrowserSession, token: str) -> Flask:
    """Return the application that serves `session` below the path `/{token}/`.

    The token is in the path because a cookie would also be sent to every other local port.
    """
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.register_blueprint(_create_api(session), url_prefix=f"/{token}/api")
    app.add_url_rule(f"/{token}/", "index", lambda: app.send_static_file("index.html"))
    app.before_request(lambda: _require_access(token))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(HTTPException)
    def format_http_error(error: HTTPException) -> Response:
        return _encode_response({"error": error.description}, error.code)

    @app.errorhandler(RcodError)
    def format_error(error: RcodError) -> Response:
        status = 409 if isinstance(error, StaleItemError) else 422
        return _encode_response({"error": str(error)}, status)

    return app


def _require_access(token: str) -> None:
    """Reject another host name, origin or token. Any port passes, as an SSH tunnel changes it."""
    host = request.headers.get("Host", "")
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host).lower() not in _LOOPBACK_HOSTS:
        abort(403, "The Host header must be 127.0.0.1 or localhost. Use an SSH tunnel.")
    if request.origin not in (None, f"http://{host}"):
        abort(403, "The Origin header must be that of the review page.")
    provided_token = request.path.removeprefix("/").partition("/")[0]
    if not secrets.compare_digest(provided_token.encode(), token.encode()):
        abort(403, "The token is missing or expired. Open the URL that rcod review printed.")


def _create_api(session: BrowserSession) -> Blueprint:
    api = Blueprint("api", __name__)

    @api.get("/status")
    def get_status() -> Response:
        return _encode_response(session.get_status())

    @api.get("/<any(boxes, classes):view>")
    def get_page(view: View) -> Response:
        return _encode_response(session.get_page(view, _parse_integer("limit", MAX_PAGE_SIZE)))

    @api.post("/boxes")
    def edit_boxes() -> Response:
        return _encode_response(session.edit_boxes(_decode_request(BoxesRequest)))

    @api.post("/classes")
    def assign_class() -> Response:
        return _encode_response(session.assign_class(_decode_request(ClassesRequest)))

    @api.post("/<any(boxes, classes):view>/skip")
    def skip_items(view: View) -> Response:
        session.skip_items(view, _decode_request(SkipRequest))
        return _encode_response({})

    @api.post("/undo")
    def undo_action() -> Response:
        return _encode_response(session.undo_action())

    @api.get("/image")
    def get_image() -> Response:
        state = session.state
        image = state.images.get(request.args["key"]) or abort(404, "key is not in the dataset.")
        region = _parse_region(image.analysis.width, image.analysis.height)
        data = render_thumbnail(state, image, region, _parse_integer("size", ZOOM_SIZE))
        headers = {"Cache-Control": "private, max-age=3600"}
        return Response(data, mimetype="image/jpeg", headers=headers)

    return api


def _parse_integer(name: str, maximum: int) -> int:
    """Return the query parameter `name`, whose default is `maximum`."""
    value = request.args.get(name, 0, int) if name in request.args else maximum
    if not 1 <= value <= maximum:
        abort(400, f"{name} must be an integer from 1 to {maximum}, got {request.args[name]!r}.")
    return value


def _parse_region(width: int, height: int) -> Box:
    text = request.args["region"]
    try:
        x0, y0, x1, y1 = map(float, text.split(","))
        region = Box(x0=x0, y0=y0, x1=x1, y1=y1).clip(width, height)
    except ValueError:
        region = None
    return region or abort(400, f"region must be x0,y0,x1,y1 inside the image, got {text!r}.")


def _decode_request[Body](body_type: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=body_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        abort(400, f"The request body is invalid: {error}")


def _encode_response(body: object, status: int | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, mimetype="application/json")
