"""Messages between a loader and a worker. Unlike multiprocessing's, they can carry open files."""

import array
import socket
from collections.abc import Sequence

MOST_FILES = 200  # Linux sends up to 253 at once.
_HEADER_BYTES = 8


def send(channel: socket.socket, message: bytes, files: Sequence[int] = ()) -> None:
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))] if files else []
    channel.sendmsg([len(message).to_bytes(_HEADER_BYTES)], rights)
    channel.sendall(message)


def receive(channel: socket.socket) -> tuple[bytearray, list[int]]:
    """Raises EOFError once the other side has gone."""
    header, files, *_ = socket.recv_fds(channel, _HEADER_BYTES, MOST_FILES)
    if not header:
        raise EOFError
    message = bytearray(int.from_bytes(header))
    missing = memoryview(message)
    while missing:
        if not (count := channel.recv_into(missing)):
            raise EOFError
        missing = missing[count:]
    return message, files
