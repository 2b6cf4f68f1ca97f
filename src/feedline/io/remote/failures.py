"""Tells failures that pass from those that stay."""

import errno
import re
import time
from collections.abc import Iterator, Mapping

#: How long one request is tried for. The client library's own retries count towards this.
PATIENCE_SECONDS = 45.0
#: A connection that stays silent for this long is given up.
STALL_SECONDS = 15.0
FIRST_PAUSE_SECONDS = 0.1
#: The longest that a server may ask a request to wait. The Hub's windows last five minutes.
LONGEST_WAIT_SECONDS = 900.0
_USED_UP = re.compile(r";\s*r=0\s*;\s*t=(\d+)")
_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
# By name, as the libraries are optional: aiohttp, botocore, httpx, requests and google-auth.
_BROKEN_CONNECTIONS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
    "TransportError",
}
_UNREACHABLE = {"ClientConnectorError", "ConnectError", "ConnectionRefusedError"}
_UNTRUSTED = {"ClientSSLError", "SSLCertVerificationError"}


class Changed(Exception):
    """The object is not the version that was listed."""


class Encoded(Exception):
    """The object is compressed by its Content-Encoding, which its listing did not tell."""


class WebPage(Exception):
    """An HTML page came in the place of a file."""


class LoginFailed(Exception):
    """Unlike a refusal of one path, it says that no request will work."""


class Refused(Exception):
    """A reply with an HTTP error status."""

    def __init__(self, status: int, reason: str | None, headers: Mapping[str, str]) -> None:
        super().__init__(f"HTTP {status} {reason or ''}".strip())
        self.status, self.headers = status, headers


def stated_wait(error: BaseException) -> float:
    """The seconds that a reply asks for, by Retry-After or by a RateLimit that is used up."""
    for link in _chain(error):
        if headers := getattr(getattr(link, "response", link), "headers", None):
            # The seconds to the end of the window may have been rounded down.
            waits = [int(left) + 1 for left in _USED_UP.findall(headers.get("RateLimit", ""))]
            return max([*waits, _seconds_until(headers.get("Retry-After", ""))])
    return 0


def _seconds_until(stated: str) -> float:
    """Retry-After holds either a number of seconds or a date."""
    if stated.isdecimal():
        return int(stated)
    import email.utils

    date = email.utils.parsedate_tz(stated)
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else 0


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, wherever its library keeps it."""
    for link in _chain(error):
        response = getattr(link, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            status = getattr(response, "status_code", None)
        status = status or getattr(link, "status", None) or vars(link).get("code")
        if isinstance(status, int) and status >= 300:
            return status
    return None


def is_missing(error: BaseException) -> bool:
    return not is_passing(error) and (
        isinstance(error, FileNotFoundError) or status_of(error) in (404, 410)
    )


def is_denied(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or status_of(error) in (401, 403)
        or "NoCredentialsError" in _kinds(error)
        or str(error).startswith("Forbidden: ")  # All that gcsfs keeps of a 403.
    )


def is_passing(error: BaseException) -> bool:
    if status := status_of(error):
        return status in _PASSING_STATUSES
    kinds = _kinds(error)
    busy = getattr(error, "errno", None) in (errno.EBUSY, errno.EAGAIN)
    return busy or (bool(kinds & _BROKEN_CONNECTIONS) and not kinds & _UNTRUSTED)


def is_unreachable(error: BaseException) -> bool:
    return bool(_kinds(error) & _UNREACHABLE)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}
