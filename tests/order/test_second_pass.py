"""Several passes over one loader at once, and passes inside torch's DataLoader."""

import copy
from itertools import islice

import pytest
import torch
from numbered import contents, indices, loader_of

import feedline as fl


def place(loader):
    return loader.state_dict(), loader.epoch


def passed_on(batches):
    """As tqdm does."""
    for batch in batches:  # noqa: UP028
        yield batch


def keep_one(loader, kept):
    kept.append(iter(loader))
    next(kept[-1])


LOOKS = {
    "one batch": lambda loader, kept: next(iter(loader)),
    "an iterator that is kept": keep_one,
    "three batches": lambda loader, kept: list(islice(loader, 3)),
    "a whole pass": lambda loader, kept: list(loader),
}


@pytest.mark.parametrize("look", LOOKS)
@pytest.mark.parametrize("wrapped", [iter, enumerate, passed_on])
@pytest.mark.parametrize("epochs", [1, 2])
def test_a_pass_inside_a_for_loop_leaves_no_trace(look, wrapped, epochs):
    def run(look):
        loader, kept, seen = loader_of(epochs=epochs), [], []
        for _ in range(2):
            for batch in wrapped(loader):
                look(loader, kept)
                seen.append((indices([batch[1] if wrapped is enumerate else batch]), place(loader)))
            seen.append(place(loader))
        return seen

    assert run(LOOKS[look]) == run(lambda loader, kept: None)


@pytest.mark.parametrize("look", list(LOOKS)[:3])
@pytest.mark.parametrize("epochs", [1, None])
def test_a_look_between_two_calls_of_next_leaves_no_trace(look, epochs):
    def run(look):
        loader, kept = loader_of(epochs=epochs), []
        batches = iter(loader)
        seen = [next(batches) for _ in range(3)]
        look(loader, kept)
        places = [place(loader)]
        seen += islice(batches, 9)
        return contents(seen), places, place(loader)

    assert run(LOOKS[look]) == run(lambda loader, kept: None)


def test_each_look_gives_new_samples():
    loader, looks = loader_of(), []
    for _ in loader:
        expected = indices([loader.peek()])
        looks.append(tuple(indices([next(iter(loader))])))
        assert list(looks[-1]) == expected
    assert len(set(looks)) == 6


@pytest.mark.parametrize(("taken", "delay"), [(1, 1), (3, 3), (6, 1)])
def test_an_iterator_that_is_left_over_does_not_keep_the_state(taken, delay):
    loader, twin = loader_of(), loader_of()
    left_over = iter(loader)
    list(islice(left_over, taken))
    twin.set_epoch(1)
    for epoch in (1, 2):
        for step, (ours, theirs) in enumerate(zip(loader, twin, strict=True), 1):
            assert indices([ours]) == indices([theirs])
            assert place(loader) == place(twin) or (epoch == 1 and step <= delay)
        assert place(loader) == place(twin)


def test_an_iterator_left_in_a_generator_is_no_loop():
    def loaders():
        left_over = iter(loader := loader_of())
        next(left_over)
        yield loader

    for loader in loaders():
        assert contents([*loader, *loader]) == contents(loader_of(epochs=3))[6:]
        assert loader.epoch == 3


def test_an_iterator_for_previews_may_outlive_many_epochs():
    loader = loader_of(40)
    previews = iter(loader)
    next(previews)
    for epoch in range(1, 4):
        for step, _ in enumerate(loader):
            if step == 5:
                next(previews)
                assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (
                    epoch,
                    24,
                )
        assert loader.epoch == epoch + 1


def test_a_state_loaded_or_a_copy_made_inside_the_loop_starts_a_real_pass():
    loader = loader_of()
    start = loader.state_dict()
    for _ in loader:
        twin = copy.copy(loader)
        list(twin)
        loader.load_state_dict(start)
        assert contents(loader) == contents(loader_of())
        break
    assert (loader.state_dict()["epoch"], twin.epoch) == (1, 2)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader or loader_of())


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork", "ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("method", "persistent", "built_outside"),
    [("fork", False, True), ("fork", True, False), ("spawn", True, True)],
)
def test_a_dataloaders_workers_are_refused(method, persistent, built_outside):
    dataset = Wrapped(loader_of() if built_outside else None)
    if method == "spawn":  # The new process could not import this module.
        dataset = torch.utils.data.datapipes.iter.IterableWrapper(loader_of(), deepcopy=False)
    outer = torch.utils.data.DataLoader(
        dataset,
        batch_size=None,
        num_workers=1 + (method == "fork"),
        multiprocessing_context=method,
        persistent_workers=persistent,
    )
    with pytest.raises(fl.FeedlineError, match=r"feedline .* DataLoader.*num_workers=0"):
        list(outer)


def test_a_dataloader_without_workers_gives_the_loaders_epochs():
    outer = torch.utils.data.DataLoader(Wrapped(loader_of()), batch_size=None)
    assert indices([*outer, *outer]) == indices(loader_of(epochs=2))
