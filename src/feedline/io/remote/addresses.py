"""Remembers the credentials that came in URLs, so that the URLs can go without them."""

import re
from collections.abc import Container
from urllib.parse import quote

from feedline.io.remote.credentials import Address
from feedline.io.remote.origins import names_a_server, origin_of


class AddressBook:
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
