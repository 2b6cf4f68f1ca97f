"""Two ranks on a board in memory. tests/frameworks has the real stores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from numbered import loader_of

from feedline.errors import RanksDisagreeError
from feedline.order import agreement, rank_store
from feedline.order.launchers import Job

this = threading.local()


class Rank:
    """Stands for a process: whatever it is asked to do, it does as its rank."""

    def __init__(self, rank, **options):
        self.rank = rank
        agreement._built_at.clear()
        self.loader = loader_of(shard=(rank, 2), **options)

    def start(self, epoch=None):
        if epoch is not None:
            self.loader.set_epoch(epoch)
        self.batches = iter(self.loader)
        return self

    def take(self, steps=None):
        this.rank = self.rank
        return len(list(islice(self.batches, steps)))


@pytest.fixture(autouse=True)
def notes(monkeypatch):
    notes = {}
    monkeypatch.setattr(agreement, "find_job", lambda: Job(this.rank, 2, "the test"))
    monkeypatch.setattr(
        agreement, "find_rank_store", lambda: rank_store.RankStore(notes.__setitem__, notes.get)
    )
    monkeypatch.setattr(agreement, "FIRST_WAIT_SECONDS", 0.02)
    return notes


def pair(**second):
    return [Rank(rank, **{"count": 80} | (second if rank else {})) for rank in (0, 1)]


def in_step(ranks, steps):
    for _ in range(steps):
        for rank in ranks:
            rank.take(1)


@pytest.mark.parametrize(
    ("second", "epoch", "message"),
    [
        ({"seed": 1}, 0, r"seed is \d here and \d on rank.*seed \+ rank"),
        ({"count": 79}, 0, r"data has \d+ samples here"),
        ({"data_seed": 1}, 0, "data has as many samples"),
        ({"batch_size": 5}, 0, "batch_size"),
        ({"shuffle": False}, 0, "shuffle=False"),
        ({}, 3, r"starts at epoch \d here and at epoch \d on rank"),
    ],
)
def test_both_ranks_are_told_before_their_first_batch(monkeypatch, second, epoch, message):
    monkeypatch.setattr(agreement, "FIRST_WAIT_SECONDS", 20)
    ranks = [rank.start(epoch * rank.rank) for rank in pair(**second)]
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(rank.take, 1) for rank in ranks]:
            with pytest.raises(RanksDisagreeError, match=message):
                future.result()
    assert [rank.loader.stats()["samples"] for rank in ranks] == [0, 0]


def test_a_state_restored_on_one_rank_only_is_found():
    first, second = pair()
    first.loader.load_state_dict(first.loader.state_dict() | {"position": 16})
    with pytest.raises(RanksDisagreeError, match="epoch 0, position 16"):
        in_step([first.start(0), second.start(0)], 1)


def test_an_epoch_used_up_by_one_rank_alone_is_found():
    first, second = pair()
    first.start().take(1)
    with pytest.raises(RanksDisagreeError, match="peek"):
        in_step([first.start(), second.start()], 4)


def test_a_later_epoch_set_on_one_rank_only_is_found():
    first, second = pair()
    in_step([first.start(), second.start()], 11)
    with pytest.raises(RanksDisagreeError, match="epoch 7"):
        in_step([first.start(7), second.start()], 2)


def test_a_rank_may_iterate_alone_and_rejoin(notes):
    first, second = pair()
    assert first.start().take() == 10 and len(notes) == 1
    first.start().take(1)
    for epoch in range(3):
        in_step([first.start(epoch), second.start(epoch)], 11)
    assert len(notes) == 2 and first.loader.state_dict() == second.loader.state_dict()


@pytest.mark.parametrize("steps", [1, 4, 10])
@pytest.mark.parametrize("lead", [1, 5, 40])
def test_a_rank_that_is_merely_ahead_is_no_disagreement(steps, lead):
    first, second = pair()
    for number in range(lead + 3):
        assert first.start().take(steps) == steps
        if number == 0 or number > lead:
            assert second.start().take(steps) == steps


def test_loaders_built_in_different_places_are_not_compared(notes):
    training = Rank(0, seed=0)
    validation = Rank(1, seed=1)
    in_step([training.start(), validation.start()], 3)
    assert len({key.rsplit("/", 1)[0] for key in notes}) == 2


@pytest.mark.parametrize("fails", [True, False], ids=["fails", "never answers"])
def test_a_broken_store_ends_the_check_and_not_the_run(monkeypatch, fails):
    calls, release = [], threading.Event()

    def write(key, note):
        calls.append(key)
        if fails:
            raise RuntimeError("connection reset")
        release.wait()

    monkeypatch.setattr(agreement, "find_rank_store", lambda: rank_store.RankStore(write, {}.get))
    monkeypatch.setattr(rank_store, "PATIENCE_SECONDS", 0.2)
    rank = Rank(0)
    assert [rank.start().take(), rank.start().take()] == [3, 3]
    release.set()
    assert len(calls) == 1
