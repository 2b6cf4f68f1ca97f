"""sftp://, through paramiko, with the options of fsspec's SFTPFileSystem.

That class connects without reading ~/.ssh/known_hosts, so it would give a password to any server.
"""

import contextlib
import stat
from collections.abc import Iterator, Mapping
from typing import IO, Any

import paramiko

from feedline.storage import failures
from feedline.storage.clients.pooled import Status
from feedline.storage.failures import LoginFailed

_POLICIES = {
    "auto_add": paramiko.AutoAddPolicy,
    "reject": paramiko.RejectPolicy,
    "warning": paramiko.WarningPolicy,
}


@contextlib.contextmanager
def _usual_errors() -> Iterator[None]:
    try:
        yield
    except paramiko.ssh_exception.NoValidConnectionsError as error:
        raise ConnectionRefusedError(error.strerror) from None
    except (paramiko.AuthenticationException, paramiko.BadHostKeyException) as error:
        raise LoginFailed(error) from None
    except (paramiko.SSHException, EOFError, OSError) as error:
        text = str(error) or "the server closed the connection"
        # paramiko tells these apart from a broken connection only by their words.
        if "known_hosts" in text or "No authentication methods" in text:
            raise LoginFailed(text) from None
        if isinstance(error, OSError) and text != "Socket is closed":
            raise
        raise ConnectionError(text) from None


class SftpConnection:
    @_usual_errors()
    def __init__(self, options: Mapping[str, Any]) -> None:
        options = {"timeout": failures.STALL_SECONDS, **options}
        options.pop("temppath", None)
        policy = options.pop("host_key_policy", None) or "auto_add"
        self._ssh = paramiko.SSHClient()
        self._ssh.load_system_host_keys()
        self._ssh.set_missing_host_key_policy(_POLICIES.get(policy, policy))
        try:
            self._ssh.connect(options.pop("host"), **options)
            self._sftp = self._ssh.open_sftp()
            self._sftp.get_channel().settimeout(options["timeout"])
        except BaseException:
            self._ssh.close()
            raise

    @_usual_errors()
    def status(self, path: str) -> Status:
        return _status(self._sftp.stat(path))

    @_usual_errors()
    def children(self, path: str) -> dict[str, Status]:
        return {found.filename: _status(found) for found in self._sftp.listdir_attr(path)}

    @_usual_errors()
    def read(self, path: str, start: int, end: int) -> bytes:
        with self._sftp.open(path, "rb") as file:
            # Unlike `read`, this asks for all of the range's 32 KB packets at once.
            return b"".join(file.readv([(start, end - start)]))

    @_usual_errors()
    def write(self, path: str, file: IO[bytes]) -> None:
        self._sftp.putfo(file, path)

    @_usual_errors()
    def make_folder(self, path: str) -> None:
        self._sftp.mkdir(path)

    @_usual_errors()
    def replace(self, source: str, path: str) -> None:
        self._sftp.posix_rename(source, path)

    @_usual_errors()
    def remove(self, path: str) -> None:
        self._sftp.remove(path)

    def close(self) -> None:
        self._ssh.close()


def _status(found: Any) -> Status:
    if stat.S_ISREG(found.st_mode or 0):
        return Status(found.st_size, found.st_mtime)
    return Status(is_folder=stat.S_ISDIR(found.st_mode or 0))
