"""sftp://, through paramiko, with the options of fsspec's SFTPFileSystem.

That class connects without reading ~/.ssh/known_hosts, so it would give a password to any server.
"""

import contextlib
import ipaddress
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import paramiko

from feedline.io.clients.pooled import Status
from feedline.io.remote import failures
from feedline.io.remote.failures import LoginFailed

_KNOWN_HOSTS = ("~/.ssh/known_hosts", "/etc/ssh/ssh_known_hosts")


class _Reject:
    def missing_host_key(self, client: Any, name: str, key: Any) -> None:
        raise LoginFailed(
            f"the host key of {name} is not in ~/.ssh/known_hosts, so nothing was sent to it. "
            "Connect once with ssh or sftp to check and save the key, or trust any key with "
            'storage_options={"host_key_policy": "auto_add"}'
        )


_POLICIES = {
    "auto_add": paramiko.AutoAddPolicy,
    "reject": _Reject,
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
        # paramiko tells this apart from a broken connection only by its words.
        if "No authentication methods" in text:
            raise LoginFailed(text) from None
        if isinstance(error, OSError) and text != "Socket is closed":
            raise
        raise ConnectionError(text) from None


class SftpConnection:
    @_usual_errors()
    def __init__(self, options: Mapping[str, Any]) -> None:
        options = {"timeout": failures.STALL_SECONDS, **options}
        options.pop("temppath", None)
        self._ssh = paramiko.SSHClient()
        _load_known_hosts(self._ssh.get_host_keys())
        policy = _policy(options.pop("host_key_policy", None), options["host"])
        self._ssh.set_missing_host_key_policy(policy)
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


def _policy(chosen: Any, host: str) -> Any:
    """For a server whose key is unknown. No network lies between feedline and loopback."""
    chosen = chosen or ("auto_add" if _is_loopback(host) else "reject")
    if isinstance(chosen, str) and chosen not in _POLICIES:
        raise LoginFailed(f"host_key_policy must be one of {', '.join(map(repr, _POLICIES))}")
    return _POLICIES.get(chosen, chosen)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _load_known_hosts(keys: Any) -> None:
    """paramiko's own loader gives up at a line that it does not know, such as @cert-authority."""
    for path in _KNOWN_HOSTS:
        try:
            lines = Path(path).expanduser().read_text(errors="replace").splitlines()
        except (OSError, RuntimeError):
            continue
        for line in filter(lambda line: not line.startswith(("#", "@")), map(str.strip, lines)):
            with contextlib.suppress(paramiko.hostkeys.InvalidHostKey, paramiko.SSHException):
                if entry := paramiko.hostkeys.HostKeyEntry.from_line(" ".join(line.split())):
                    for name in entry.hostnames:
                        keys.add(name, entry.key.get_name(), entry.key)


def _status(found: Any) -> Status:
    if stat.S_ISREG(found.st_mode or 0):
        return Status(found.st_size, found.st_mtime)
    return Status(is_folder=stat.S_ISDIR(found.st_mode or 0))
