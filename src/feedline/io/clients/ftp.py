"""ftp://, on a connection that fsspec's FTPFileSystem makes from its options.

Its own methods list a whole folder to learn about one file, and take a failed listing for an empty
one.
"""

import calendar
import contextlib
import ftplib
import re
import time
from collections.abc import Iterator, Mapping
from typing import IO, Any

from fsspec.implementations.ftp import FTPFileSystem

from feedline.io.clients.pooled import Status
from feedline.io.remote import failures
from feedline.io.remote.failures import LoginFailed

_UNKNOWN_COMMAND = ("500", "502")
# Code 550 stands for both a missing and a forbidden file.
_FORBIDDEN = re.compile("denied|permission|privilege", re.IGNORECASE)


@contextlib.contextmanager
def _usual_errors() -> Iterator[None]:
    try:
        yield
    except ftplib.error_perm as error:
        if not str(error).startswith("55"):
            raise
        kind = PermissionError if _FORBIDDEN.search(str(error)) else FileNotFoundError
        raise kind(str(error)) from None
    except (ftplib.Error, EOFError) as error:
        raise ConnectionError(str(error) or "the server closed the connection") from None


class FtpConnection:
    def __init__(self, options: Mapping[str, Any]) -> None:
        with _usual_errors():
            try:
                self._fs = FTPFileSystem(**{"timeout": failures.STALL_SECONDS, **options})
            except ftplib.error_perm as error:
                raise LoginFailed(error) from None
            self._ftp: ftplib.FTP = self._fs.ftp
            self._ftp.voidcmd("TYPE I")

    @_usual_errors()
    def status(self, path: str) -> Status:
        try:
            size = int(self._fact(f"SIZE {path}"))
        except ftplib.error_perm:
            self._ftp.cwd(path)
            return Status(is_folder=True)
        try:
            return Status(size, _seconds(self._fact(f"MDTM {path}")))
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                raise
            return Status(size)

    @_usual_errors()
    def children(self, path: str) -> dict[str, Status]:
        self._ftp.cwd(path)  # As an argument, some servers would take the path for a glob.
        try:
            found = dict(self._ftp.mlsd())
        except ftplib.error_perm as error:
            if not str(error).startswith(_UNKNOWN_COMMAND):
                self._ftp.voidcmd("TYPE I")
                raise PermissionError(str(error)) from None
            found = {name: {} for name in self._ftp.nlst()}
        self._ftp.voidcmd("TYPE I")  # A listing switches to text.
        return {
            name: _listed(facts)
            for name, facts in found.items()
            if name not in (".", "..") and facts.get("type", "").lower() not in ("cdir", "pdir")
        }

    @_usual_errors()
    def read(self, path: str, start: int, end: int) -> bytes:
        try:
            link = self._ftp.transfercmd(f"RETR {path}", start or None)
        except ftplib.error_perm as error:
            if str(error).startswith("554"):  # The file ends before `start`.
                return b""
            self.status(path)
            raise PermissionError(str(error)) from None
        with link, link.makefile("rb") as stream:
            data = stream.read(end - start)
        # A range ends by hanging up, which the server may report as a failure.
        with contextlib.suppress(ftplib.error_temp, ftplib.error_perm):
            self._ftp.getresp()
        return data

    @_usual_errors()
    def write(self, path: str, file: IO[bytes]) -> None:
        self._ftp.storbinary(f"STOR {path}", file, 1 << 20)

    @_usual_errors()
    def make_folder(self, path: str) -> None:
        self._ftp.mkd(path)

    @_usual_errors()
    def replace(self, source: str, path: str) -> None:
        self._ftp.rename(source, path)

    @_usual_errors()
    def remove(self, path: str) -> None:
        self._ftp.delete(path)

    def close(self) -> None:
        self._ftp.close()

    def _fact(self, command: str) -> str:
        reply = self._ftp.sendcmd(command)
        while not reply.startswith("213"):  # A second reply to a transfer that was cut short.
            reply = self._ftp.getresp()
        return reply[4:].strip()


def _listed(facts: Mapping[str, str]) -> Status:
    kind = facts.get("type", "").lower()
    if kind == "file" and {"size", "modify"} <= facts.keys():
        return Status(int(facts["size"]), _seconds(facts["modify"]))
    return Status(is_folder=kind == "dir")


def _seconds(stated: str) -> int:
    return calendar.timegm(time.strptime(stated[:14], "%Y%m%d%H%M%S"))
