"""Makes the client for a kind of storage."""

from typing import Any

from feedline.io.clients.base import Client, FsspecClient
from feedline.io.clients.pooled import PooledClient, login_options
from feedline.io.remote.addresses import AddressBook
from feedline.io.remote.credentials import Address, kind_of, scheme_of
from feedline.io.remote.origins import by_origin

#: For each kind of storage that has a client of its own, the extra that installs its library.
EXTRAS = {"s3": "s3", "gs": "gcs", "https": "http", "hf": "hf", "sftp": "sftp"}


def new_client(first: Address, options: dict[str, Any], addresses: AddressBook) -> Client:
    import fsspec

    file_system = fsspec.get_filesystem_class(scheme_of(first.url))
    match kind_of(first.url):
        case "s3":
            from feedline.io.clients.s3 import S3Client

            return S3Client(file_system, options)
        case "gs":
            from feedline.io.clients.gcs import GcsClient

            return GcsClient(file_system, options)
        case "https":
            from feedline.io.clients.web import WebClient

            return WebClient(by_origin(options, first.url), addresses.find)
        case "hf":
            from feedline.io.clients.hub import HubClient

            return HubClient(file_system, options)
        case "ftp":
            from feedline.io.clients.ftp import FtpConnection

            return PooledClient(FtpConnection, login_options(first) | options)
        case "sftp":
            from feedline.io.clients.sftp import SftpConnection

            options = fsspec.config.apply_config(file_system, login_options(first) | options)
            return PooledClient(SftpConnection, options)
    return FsspecClient(file_system, file_system._get_kwargs_from_urls(first.whole()) | options)
