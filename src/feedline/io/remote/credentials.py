"""Keeps keys and tokens out of everything that is shown or saved."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from feedline.errors import without_url_secrets

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_WEB_URL = re.compile(r"(https?://)([^/?#]*@)?([^?#]*)(\?[^#]*)?(?:#.*)?", re.IGNORECASE)
# Without a password, what precedes an @ may be a container or a repository. A port is no password.
_OTHER_URL = re.compile(r"([^/]*//)([^/:[]*:(?!\d*(?:/|$))[^@]*(?:@[^/@]*)*@)?(.*)()", re.DOTALL)
_IN_TEXT = re.compile(r"(?<=\w\?)[^\s'\"]+|(?<=Bearer )\S+|(?<=Basic )\S+")
_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_PUBLIC_OPTIONS = {"endpoint", "endpoint_url", "host", "profile", "project", "region_name"}
_SHORTEST_SECRET = 4
# At DEBUG these print key IDs, session tokens, and the replies that hand keys out.
_TELLING_LOGGERS = ("botocore.auth", "botocore.endpoint", "botocore.parsers")

#: Schemes that are another's second name.
ALIASES = {"s3a": "s3", "gcs": "gs", "http": "https", "ssh": "sftp"}
#: Set in the tasks that make feedline's requests. The program's other requests log as ever.
signing_unlogged = ContextVar("signing_unlogged", default=False)


class Address(NamedTuple):
    """A URL apart from its "user:password@" and its "?query", which may hold a signature."""

    url: str
    login: str = ""
    query: str = ""

    @classmethod
    def of(cls, url: str) -> "Address":
        parts = _WEB_URL.fullmatch(url) or _OTHER_URL.fullmatch(url)
        if not parts:
            return cls(url)
        scheme, login, rest, query = parts.groups("")
        return cls(scheme.lower() + rest, login, query)

    def whole(self) -> str:
        return self.url.replace("://", f"://{self.login}", 1) + self.query


def scheme_of(path: object) -> str | None:
    """ "s3" for "s3://bucket/key". None for anything that is no URL."""
    found = _SCHEME.match(path) if isinstance(path, str) else None
    return found[1].lower() if found else None


def kind_of(url: str) -> str:
    """The scheme by its first name. Empty for a local path."""
    scheme = scheme_of(url) or ""
    return ALIASES.get(scheme, scheme)


def keep_keys_out_of_botocore_logs() -> None:
    for name in _TELLING_LOGGERS:
        logging.getLogger(name).addFilter(_may_be_logged)


def redacted(text: str, secrets: Any) -> str:
    """A library's message without the strings within `secrets`, or anything else like a key."""
    known = {*_strings(secrets), *(os.environ.get(name, "") for name in _VARIABLES)}
    known |= {form for secret in known for form in (quote(secret, safe=""), unquote(secret))}
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _IN_TEXT.sub("***", without_url_secrets(text))


def _may_be_logged(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG or not signing_unlogged.get()


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, *value.split()[-1:])  # A header is "Bearer", then the token.
    elif isinstance(value, Mapping):
        yield from _strings([inner for key, inner in value.items() if key not in _PUBLIC_OPTIONS])
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner)
