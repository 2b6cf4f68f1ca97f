"""Sends each server only its own keys, and keeps keys out of everything that is shown or saved."""

import logging
import os
import re
from collections.abc import Container, Iterator, Mapping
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
#: Storage whose URLs name a server, where others name a bucket or a repository.
SERVER_KINDS = {"https", "ftp", "sftp", "smb", "hdfs", "webhdfs"}
#: Among options by origin, the key for every server that has none of its own.
ELSEWHERE = ""

_PORTS = {"http": 80, "https": 443, "ftp": 21, "sftp": 22}
# These say how to connect, and log in nowhere. Any other option may hold a credential.
_SETTINGS = {"block_size", "connector", "encoded", "read_bufsize", "ssl", "timeout", "verify_ssl"}
_SETTINGS |= {"proxy", "proxy_auth", "proxy_headers", "trust_env"}
_SETTINGS |= {"cache_options", "cache_type", "same_scheme", "simple_links"}
_PUBLIC_HEADERS = {"accept", "accept-language", "cache-control", "from", "referer", "user-agent"}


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


def origin_of(url: str) -> str:
    """The scheme, host and port, with equal text for equal servers."""
    scheme, _, rest = Address.of(url).url.lower().partition("://")
    host = rest.partition("/")[0].rpartition("@")[2]
    return f"{scheme}://{host}".removesuffix(f":{_PORTS.get(scheme, '')}")


def names_a_server(url: str) -> bool:
    return kind_of(url) in SERVER_KINDS


def is_by_origin(options: Mapping[str, Any]) -> bool:
    return any(map(scheme_of, options))


def by_origin(options: Mapping[str, Any], url: str) -> dict[str, Mapping[str, Any]]:
    """Options that name no origin are for that of `url`. Other servers get only their settings."""
    if is_by_origin(options):
        return {ELSEWHERE: {}} | {origin_of(key): value for key, value in options.items()}
    return {ELSEWHERE: settings_in(options), origin_of(url): options}


def settings_in(options: Mapping[str, Any]) -> dict[str, Any]:
    """Of the options for a web server, those that any server may be sent."""
    settings = {key: value for key, value in options.items() if key in _SETTINGS or not value}
    if headers := options.get("headers"):
        settings["headers"] = {
            name: value for name, value in dict(headers).items() if name.lower() in _PUBLIC_HEADERS
        }
    if session := options.get("client_kwargs"):
        settings["client_kwargs"] = settings_in(session)
    return settings


class AddressBook:
    """Remembers the credentials that came in URLs, so that the URLs can go without them."""

    def __init__(self) -> None:
        self._addresses: dict[str, Address] = {}
        self._first_at: dict[str, Address] = {}

    @property
    def logins(self) -> list[list[str]]:
        return [address.login[:-1].split(":") for address in self._addresses.values()]

    def adopt(self, url: str) -> str:
        """The URL without its password, query and last slash. Requests will still carry them."""
        address = Address.of(url)
        plain = address.url.rstrip("/")
        address, name = address._replace(url=plain), plain
        while self._addresses.get(name, address) != address:  # Only their queries tell them apart.
            name = f"{plain}#{len(self._addresses):06}"
        self._addresses[name] = address
        self._first_at.setdefault(_server(plain), address)
        return name

    def find(self, url: str) -> Address:
        """What lies in an adopted folder takes that folder's credentials, or else its server's."""
        addresses = self._addresses
        if folder := nearest(url, addresses):
            return addresses[folder]._replace(url=addresses[folder].url + url[len(folder) :])
        neighbour = self._first_at.get(_server(url))
        return neighbour._replace(url=url) if neighbour else Address(url)


def _server(url: str) -> str:
    return origin_of(url) if names_a_server(url) else host_of(url)


def nearest(url: str, among: Container[str]) -> str:
    """The URL itself or the closest folder above it that is among these, or else nothing."""
    while url and url not in among:
        url = url.rpartition("/")[0]
    return url


def host_of(url: str) -> str:
    """The host with its port, or the bucket, of a URL that holds no credentials."""
    return url.partition("://")[2].partition("/")[0]


def escaped(path: str) -> str:
    """Names as a web URL spells them."""
    return re.sub("[%#?]", lambda sign: quote(sign[0]), path)
