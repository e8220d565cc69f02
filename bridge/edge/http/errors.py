"""A BridgeError as an HTTP response."""

from starlette.responses import JSONResponse

from ...protocol.errors import BridgeError
from ...relay.files.uploads import QUOTA

_STATUS = {
    "FORBIDDEN": 403,
    "METHOD_NOT_FOUND": 404,
    "NOT_FOUND": 404,
    "TIMEOUT": 408,
    "TOO_LARGE": 413,
    "RATE_LIMITED": 429,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
}


def error_body(error: BridgeError) -> dict[str, str]:
    return {"error": error.code.lower(), "detail": error.message}


def error_response(error: BridgeError) -> JSONResponse:
    return JSONResponse(error_body(error), 507 if error.details == QUOTA else _STATUS.get(error.code, 400))
