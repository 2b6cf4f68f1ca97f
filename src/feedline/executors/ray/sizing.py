"""How many actors to ask for, with how many threads each. Pure: the nodes come in as arguments."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from feedline.executors.ray.settings import Ray

# More threads share one copy of Python and the data; fewer fit more nodes and share no GIL.
_THREAD_COUNTS = (4, 2, 1)
_NEARLY = 0.75

Resources = Mapping[str, float]


class Want(NamedTuple):
    """What the caller knows, besides the settings."""

    #: Over all actors; None for this process's share of the cluster.
    threads: int | None
    #: The processes that ask the same cluster.
    world: int
    #: More actors would have nothing to do.
    most_actors: int = sys.maxsize


class Size(NamedTuple):
    actors: int
    threads: int
    #: How many such actors the present nodes could hold if nothing else ran, and the largest node.
    room: int
    room_on_a_node: int

    def __str__(self) -> str:
        return (
            f"{self.actors} Ray actor{'s' * (self.actors > 1)} "
            f"of {self.threads} thread{'s' * (self.threads > 1)}"
        )


class _Choice(NamedTuple):
    merit: tuple[int, ...]
    size: Size
    #: Of the actors that the nodes could hold, the part that can start now.
    startable: float


def size_for(
    settings: Ray, nodes: Sequence[Resources], want: Want, free: Sequence[Resources] = ()
) -> Size:
    """`nodes` has what each node holds, and `free` what is left of that now."""
    total, world, most_actors = want

    def with_threads(threads: int) -> _Choice:
        needs = {name: amount for name, amount in settings.needs(threads).items() if amount}
        needs = needs or {"CPU": threads}
        rooms = [_room(node, needs) for node in nodes]
        share = sum(rooms) // world
        wanted = min(settings.actors or (total // threads if total else share), most_actors)
        placed = min(wanted, share)
        # Where none fits, the smallest is the first to.
        tie = threads if placed else -threads
        # Actors that only one node can hold would be lost for good with it.
        homes = min(sum(room > 0 for room in rooms), 2)
        return _Choice(
            (homes, placed * bool(settings.actors), placed * threads, tie),
            Size(max(wanted, 1), threads, sum(rooms), max(rooms, default=0)),
            min(sum(_room(node, needs) for node in free), placed) / max(placed, 1),
        )

    counts = (settings.threads,) if settings.threads else _THREAD_COUNTS
    if settings.actors and total and not settings.threads:
        counts = (max(total // settings.actors, 1),)
    choices = list(map(with_threads, counts))
    # An actor that needs all of a node's CPUs never starts beside a trainer that holds one.
    enough = _NEARLY * max(choice.startable for choice in choices)
    return max(choice for choice in choices if choice.startable >= enough).size


def _room(node: Resources, needs: Resources) -> int:
    # Ray counts in ten-thousandths, so that a tenth fits ten times.
    return min(
        round(node.get(name, 0) * 1e4) // max(round(n * 1e4), 1) for name, n in needs.items()
    )
