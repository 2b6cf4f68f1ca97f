"""Carries an exception from an actor, to be raised as what it is and not as a RayTaskError."""

import contextlib
import socket
import traceback
from typing import NamedTuple

from ray import cloudpickle


class Failure(NamedTuple):
    #: Pickled apart, since a user's exception may not survive it. Then `summary` stands in.
    pickled: bytes
    summary: str
    trace: str
    #: Pickle would drop it.
    cause: "Failure | None"

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        frames = "".join(traceback.format_tb(error.__traceback__))
        return cls(
            pickled,
            f"{type(error).__name__}: {error}",
            f"On the Ray worker on {socket.gethostname()}:\n{frames}".rstrip(),
            cls.of(error.__cause__) if error.__cause__ else None,
        )

    def error(self) -> BaseException:
        error: BaseException = RuntimeError(self.summary)
        with contextlib.suppress(Exception):
            error = cloudpickle.loads(self.pickled)
        error.__cause__ = self.cause and self.cause.error()
        if not type(error).__module__.startswith("feedline."):  # Ours say all in their message.
            error.add_note(self.trace)
        return error
