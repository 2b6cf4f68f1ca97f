"""Notes that ranks leave for each other, in the key-value store that their job already has.

No collective call is made, so no rank depends on another's taking part.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feedline.order.ranks import jax_client, torch_group
from feedline.util.forks import after_fork

PATIENCE_SECONDS = 5.0


class RankStore(NamedTuple):
    write: Callable[[str, str], object]
    #: Gives None at once for a key that nobody has written.
    read: Callable[[str], str | bytes | None]

    def exchange(self, key: str, note: str, others: Sequence[str]) -> list[Any] | None:
        """Leaves a note and reads others. Gives None if the store fails or does not answer."""
        if sys.is_finalizing() or _connection_is_inherited:
            return None
        answers = []

        def talk() -> None:
            # The store ends with rank 0, which may well finish first.
            with contextlib.suppress(RuntimeError):
                self.write(key, note)
                answers.append([self.read(other) for other in others])

        # A store's own timeout is many minutes.
        thread = threading.Thread(target=talk, name="feedline-ranks", daemon=True)
        thread.start()
        thread.join(PATIENCE_SECONDS)
        return answers[0] if answers else None


def find_rank_store() -> RankStore | None:
    """Neither library has a public way to its store, so there is none if a release moves it."""
    with contextlib.suppress(AttributeError):
        if group := torch_group():
            store = group.distributed_c10d._get_default_store()
            return RankStore(store.set, lambda key: store.get(key) if store.check([key]) else None)
        if client := jax_client():
            return _jax_store(client)
    return None


def _jax_store(client: Any) -> RankStore:
    try_get = client.key_value_try_get

    def read(key: str) -> Any:
        with contextlib.suppress(RuntimeError):  # How it reports a missing key.
            return try_get(key)

    return RankStore(lambda key, note: client.key_value_set(key, note, allow_overwrite=True), read)


_connection_is_inherited = False


@after_fork
def _note_inherited_connection() -> None:
    # A child that talks on its parent's socket garbles the parent's messages.
    global _connection_is_inherited
    _connection_is_inherited = bool(torch_group() or jax_client())
