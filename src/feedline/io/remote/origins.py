"""Which server a URL names, and which of the user's options that server may be sent."""

from collections.abc import Mapping
from typing import Any

from feedline.io.remote.credentials import Address, kind_of, scheme_of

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
