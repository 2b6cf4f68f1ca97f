"""Drawing one of several captions, dropping captions, and tokenizing with any callable."""

import collections
import itertools
import pickle
import time

import numpy as np
import pytest

import feedline as fl

COUNT = 200
IMAGES = np.zeros((COUNT, 2, 2, 3), np.uint8)
SEVERAL = [[f"{n} {k}" for k in range(n % 4 + 1)] if n % 5 else f"{n} 0" for n in range(COUNT)]
DATA = fl.from_arrays(IMAGES, text=SEVERAL)


def texts(data=DATA, steps=(), **options):
    """Of an epoch, in the order of the samples."""
    batches = fl.Loader(data, steps, **{"batch_size": 16} | options)
    pairs = (zip(batch["index"].tolist(), batch["text"], strict=True) for batch in batches)
    return [text for _, text in sorted(itertools.chain(*pairs))]


def lengths(captions):
    return [[len(caption), 1] for caption in captions]


def test_one_caption_is_drawn_by_seed_epoch_and_index():
    first = texts()
    assert all(text in np.atleast_1d(own) for text, own in zip(first, SEVERAL, strict=True))
    assert first == texts(batch_size=7, shuffle=True, threads=3) != texts(seed=1)
    loader = fl.Loader(DATA[3:4], batch_size=1, epochs=200)
    counts = collections.Counter(batch["text"][0] for batch in loader)
    assert len(counts) == 4 and min(counts.values()) > 30


def test_a_function_gets_the_drawn_caption_and_a_store_keeps_all(tmp_path):
    shout = fl.Map(lambda sample: {"text": sample["text"] + "!"}, "sample")
    assert texts(steps=[shout]) == [text + "!" for text in texts()]
    lists = fl.from_arrays(IMAGES[:20], text=[["a", "b", "c"]] * 20)
    for steps in None, fl.Pipeline(fl.Resize(1)):
        stored = fl.prepare(lists, steps, to=tmp_path / str(steps is None))
        assert texts(stored, seed=3) == texts(lists, seed=3) != texts(stored)


def test_a_sample_without_captions_is_bad():
    data = fl.from_arrays(IMAGES[:3], text=[["a"], [], ["b", "c"]])
    with pytest.raises(fl.SampleError, match=r"sample 1 .*it has no text"):
        texts(data)


def test_dropped_captions_depend_on_the_sample_alone():
    steps = [fl.DropCaption(0.25), fl.Resize(1)]
    dropped = texts(steps=steps)
    assert dropped == texts(steps=steps, batch_size=5, shuffle=True) != texts(steps=steps, seed=1)
    assert dropped == texts(steps=steps, last="pad", batch_size=64)[:COUNT]
    assert 30 < dropped.count("") < 70
    assert all(own in ("", kept) for own, kept in zip(dropped, texts(), strict=True))
    assert set(texts(steps=[fl.DropCaption(1, "photo")])) == {"photo"}


def test_a_tokenizer_runs_once_a_batch_and_never_twice_at_once():
    running, calls = [], []

    def tokenizer(captions):
        running.append(1)
        time.sleep(0.001)
        calls.append(len(running))
        running.pop()
        return lengths(captions)

    steps = fl.DropCaption(0.3), fl.Tokenize(tokenizer)
    for batch in fl.Loader(DATA, steps, batch_size=10, threads=4):
        assert batch["input_ids"].tolist() == lengths(batch["text"])
    assert calls == [1] * 20


def test_dicts_suffixes_and_batches_without_samples():
    steps = fl.Tokenize(lengths), fl.Tokenize(lambda own: {"ids": lengths(own)}, suffix="_2")
    batch = fl.Loader(DATA[:1], steps, batch_size=2, shard=(1, 2)).peek()
    assert batch["input_ids"].shape == batch["ids_2"].shape == (0, 2)
    assert pickle.loads(pickle.dumps(steps[0])) == steps[0]


def test_refusals():
    with pytest.raises(fl.SpecError, match="Pass field='caption'"):
        fl.Loader(fl.from_arrays(IMAGES[:1], caption=["a"]), [fl.DropCaption()], batch_size=1)
    with pytest.raises(fl.FeedlineError, match=r"Tokenize.*a row of numbers for each text"):
        fl.Loader(DATA, [fl.Tokenize(lambda own: [[1]])], batch_size=2).peek()
    with pytest.raises(ValueError, match=r"functools\.partial"):
        fl.Tokenize(lengths, max_length=5)
