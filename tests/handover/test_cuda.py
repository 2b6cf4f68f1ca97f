"""device="cuda", over a stand-in for CUDA everywhere, and on a GPU where there is one."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest
import torch
from batch_kinds import KINDS, loader_for
from detections import detections
from pictures import encoded, photo, pngs_with_16_bits
from training import AUGMENT, small_data, small_loader

import feedline as fl
from feedline.engine.batches.buffers import aligned
from feedline.handover import cuda

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class SlowEvent:
    """Its copies end only when somebody waits for them, and then check their source."""

    def __init__(self, gpu, sources):
        self.gpu, self.sources = gpu, sources

    def query(self):
        return not self.sources

    def synchronize(self):
        if not self.gpu.ignores_waits:
            self.finish()

    def finish(self):
        self.gpu.overwritten += sum(
            ctypes.string_at(at, len(was)) != was for at, was in self.sources
        )
        self.sources = []


class FakeGpu:
    """Like a real copy, it knows its source by address and does not refer to it."""

    device = torch.device("cpu")

    def __init__(self):
        self.blocks, self.events, self.sources, self.uploads, self.published = [], [], [], [], []
        self.on_side = self.ignores_waits = False
        self.overwritten = 0
        self.pinning_threads = set()

    def open(self):
        pass

    def pinned(self, size):
        self.pinning_threads.add(threading.current_thread())
        self.blocks.append(aligned(size))
        return self.blocks[-1]

    @contextlib.contextmanager
    def side_stream(self):
        self.on_side = True
        yield
        self.on_side = False

    def upload(self, tensor):
        assert self.on_side and tensor.is_contiguous()
        at = tensor.data_ptr()
        pinned = any(0 <= at - block.ctypes.data < len(block) for block in self.blocks)
        if pinned:
            self.sources.append((at, ctypes.string_at(at, tensor.nbytes)))
        if tensor.ndim == 4:
            self.uploads.append((tensor.dtype, pinned))
        return tensor.clone()

    def mark(self):
        self.events.append(SlowEvent(self, self.sources))
        self.sources = []
        return self.events[-1]

    def publish(self, event, tensors):
        assert not self.on_side
        self.published.append((event, tensors))


@pytest.fixture
def fake(monkeypatch):
    gpu = FakeGpu()
    monkeypatch.setattr(cuda, "Gpu", lambda device: gpu)
    return gpu


@pytest.fixture(params=["fake", pytest.param("real", marks=needs_gpu)])
def gpu(request):
    return request.getfixturevalue("fake") if request.param == "fake" else None


def on_gpu(*arguments, **options):
    return small_loader(*arguments, framework="torch", device="cuda", **options)


def bits(value):
    if isinstance(value, dict):
        return {name: bits(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    last = value.ndim == 4 and value.is_contiguous(memory_format=torch.channels_last)
    return value.dtype, value.shape, last, value.cpu().flatten().view(torch.uint8).numpy().tobytes()


NORMALIZE = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
CROP = fl.RandomCrop(8)
AS_BYTES = {
    "normalize": [CROP, NORMALIZE],
    "after a resize": [fl.RandomResizedCrop(9), NORMALIZE],
    "torchvision's two steps": [fl.ToDtype("float32", scale=True), NORMALIZE],
    "rescale": [fl.Rescale(-1, 1)],
    "rounded on the way": [fl.ToDtype("bfloat16", scale=True), fl.Normalize(0.3, 0.7)],
    "views": [fl.Views(2, CROP, NORMALIZE)],
    "views of two sizes": [fl.Views([CROP, fl.RandomCrop(4)]), NORMALIZE],
    "stacked views": [fl.Views(2, CROP, stack="channels"), NORMALIZE],
    "one-hot labels": [NORMALIZE, fl.OneHot(3)],
}
AS_FLOATS = {
    "crop of floats": [NORMALIZE, fl.RandomCrop(8, padding=2)],
    "unlike views": [fl.Views([NORMALIZE, fl.Rescale()])],
    "function": [fl.Map(lambda image: image[::-1]), NORMALIZE],
    "mixup": [NORMALIZE, fl.MixUp(num_classes=3)],
    "batch function": [
        NORMALIZE,
        fl.MapBatch(lambda batch: batch | {"image": abs(batch["image"])}),
    ],
}


@pytest.mark.parametrize("name", AS_BYTES | AS_FLOATS)
def test_the_device_gives_the_hosts_bits(gpu, name):
    pipeline = fl.Pipeline((AS_BYTES | AS_FLOATS)[name])
    for layout, dtype, last in [
        ("NCHW", None, "pad"),
        ("NHWC", "float16", "keep"),
        ("channels_last", "bfloat16", "pad"),
    ]:
        options = {"layout": layout, "dtype": dtype, "last": last, "shuffle": True}
        loader = on_gpu(22, pipeline, **options)
        assert bits(list(loader)) == bits(
            list(small_loader(22, pipeline, framework="torch", **options))
        )
        assert ("cross the bus as uint8" in loader.explain()) == (name in AS_BYTES)
    if gpu:
        assert {dtype == torch.uint8 for dtype, _ in gpu.uploads} == {name in AS_BYTES}


@pytest.mark.parametrize("every", [1, 7], ids=["all", "some"])
@pytest.mark.parametrize("name", AS_BYTES | AS_FLOATS)
def test_images_of_16_bits_keep_their_depth_on_the_device(gpu, name, every):
    data = fl.from_arrays(pngs_with_16_bits(22, every), np.arange(22) % 3)
    steps = (AS_BYTES | AS_FLOATS)[name]
    for options in [
        {"last": "pad", "threads": 2},
        {"layout": "NHWC", "dtype": "float16", "prefetch": 0},
        {"layout": "channels_last", "last": "pad", "epochs": 2, "cache": "after-1"},
    ]:
        options |= {"batch_size": 4, "shuffle": True, "framework": "torch"}
        on_device = bits(list(fl.Loader(data, [fl.Decode(), steps], device="cuda", **options)))
        options["cache"] = None
        assert on_device == bits(list(fl.Loader(data, [fl.Decode(), steps], **options)))
    scaled_first = [fl.Decode(), fl.ToDtype("uint8", scale=True), steps]
    assert on_device != bits(list(fl.Loader(data, scaled_first, **options)))


def test_other_arithmetic_would_give_other_bits():
    pixels = small_loader(pipeline=None, framework="torch", layout="NHWC").peek()["image"]
    ours = small_loader(pipeline=fl.Pipeline(NORMALIZE), framework="torch", layout="NHWC").peek()[
        "image"
    ]
    usual = (pixels / 255 - torch.tensor(fl.IMAGENET_MEAN)) / torch.tensor(fl.IMAGENET_STD)
    assert torch.allclose(usual, ours, atol=1e-5) and bits(usual) != bits(ours)


def test_bytes_masks_and_chosen_fields_arrive_as_they_are(gpu):
    data = small_data(mask=np.ones((22, 10, 10), np.uint8))
    options = {
        "batch_size": 4,
        "framework": "torch",
        "last": "pad",
        "fields": ("mask", "image", "valid"),
    }
    for pipeline in (None, AUGMENT):
        expected = list(fl.Loader(data, pipeline, **options))
        assert bits(list(fl.Loader(data, pipeline, device="cuda", **options))) == bits(expected)
    (label, _), *_ = reversed(list(on_gpu(last="pad", fields=("label", "valid"))))
    assert label.tolist() == [2, 0, 0, 0]


def test_a_batch_is_sent_from_pinned_memory_a_step_early_and_awaited_before_use(fake):
    for step, batch in enumerate(on_gpu(24)):
        assert len(fake.events) == min(step + 2, 6)
        event, tensors = fake.published[-1]
        assert event is fake.events[step]
        assert list(map(id, tensors)) == list(map(id, batch.values()))
    assert fake.uploads == [(torch.uint8, True)] * 6


@pytest.mark.parametrize("ignores_waits", [False, True])
def test_no_buffer_is_reused_before_its_copy_ends(fake, ignores_waits):
    fake.ignores_waits = ignores_waits  # The near miss: letting go of a buffer without waiting.
    loader = on_gpu(64, prefetch=1, shuffle=True)
    for stop in (3, None, 1, None):
        for step, _ in enumerate(loader):
            if step == stop:
                break
    for event in fake.events:
        event.finish()
    assert bool(fake.overwritten) == ignores_waits
    assert len(fake.blocks) <= 7


@pytest.mark.parametrize("name", AS_BYTES | AS_FLOATS)
def test_memory_is_pinned_before_the_first_batch_and_never_by_a_worker(fake, name):
    steps, masks = (AS_BYTES | AS_FLOATS)[name], name in ("normalize", "views of two sizes")
    data = small_data(60, **{"mask": np.ones((60, 10, 10), np.uint8)} if masks else {})
    options = {"batch_size": 4, "threads": 2, "prefetch": 2, "framework": "torch", "device": "cuda"}
    loader = fl.Loader(data, fl.Pipeline(steps), **options)
    assert not fake.blocks
    counts = {len(fake.blocks) for _ in range(2) for _ in loader}
    # A Map's size is known only from the first jobs, and this MapBatch makes an array of its own.
    checked = {"function": fake.uploads[15:], "batch function": []}.get(name, fake.uploads)
    assert all(pinned for _, pinned in checked)
    assert counts == {len(fake.blocks)}
    assert fake.pinning_threads == {threading.current_thread()}


def test_batches_that_grow_are_pinned_by_the_consumer(fake):
    images = [np.full((side, side, 3), side, np.uint8) for side in [4] * 9 + [40] * 20]
    options = {"batch_size": 1, "prefetch": 1, "framework": "torch"}
    data = fl.from_sequence(images)
    assert bits(list(fl.Loader(data, device="cuda", **options))) == bits(
        list(fl.Loader(data, **options))
    )
    assert fake.uploads[-1][1] and fake.pinning_threads == {threading.current_thread()}


def test_looking_ahead_moves_neither_the_state_nor_an_error(gpu):
    loader, plain = on_gpu(), small_loader()
    for _ in zip(loader, plain, strict=True):
        assert loader.state_dict() == plain.state_dict()

    def fail(sample):
        return 1 / 0 if sample["index"] == 9 else sample

    batches = iter(on_gpu(22, fl.Pipeline(fl.Map(fail, input="sample")), prefetch=1))
    assert [next(batches)["index"].tolist() for _ in range(2)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    with pytest.raises(fl.FeedlineError, match="sample 9"):
        next(batches)


@needs_gpu
@pytest.mark.parametrize("slow", ["consumer", "copies"])
def test_streams_that_lag_change_no_batch(monkeypatch, slow):
    def lag():
        torch.cuda._sleep(5_000_000)

    if slow == "copies":
        upload = cuda.Gpu.upload
        monkeypatch.setattr(cuda.Gpu, "upload", lambda gpu, tensor: (lag(), upload(gpu, tensor))[1])
    options = {
        "count": 256,
        "pipeline": fl.Pipeline(fl.RandomResizedCrop(128), NORMALIZE),
        "prefetch": 1,
    }
    seen = []
    for batch in on_gpu(**options):
        assert batch["image"].is_cuda and batch["label"].is_cuda
        if slow == "consumer":
            lag()
        seen.append(batch["image"].clone())
    assert bits(seen) == bits(
        [batch["image"] for batch in small_loader(framework="torch", **options)]
    )


@needs_gpu
def test_a_slice_of_a_buffer_is_pinned():
    real = cuda.Gpu(torch.device("cuda"))
    real.open()
    assert torch.from_numpy(real.pinned(1024)[64:]).is_pinned()


@pytest.mark.parametrize("first", [[], [fl.Resize((8, 8))], [fl.RandomResizedCrop(8)]])
def test_a_cache_changes_no_bit_on_the_device(gpu, first):
    data = fl.from_arrays([encoded(photo(20, 24, seed=seed)) for seed in range(6)])
    options = {"batch_size": 4, "epochs": 3, "framework": "torch"}
    pipeline = fl.Pipeline(fl.Decode(), first, NORMALIZE)
    loader = fl.Loader(data, pipeline, device="cuda", cache="memory", **options)
    assert bits(list(loader)) == bits(list(fl.Loader(data, pipeline, **options)))
    assert loader.stats()["cache_hits"]


@pytest.mark.parametrize("cache", ["memory", "after-1", "after-2"])
def test_a_cache_stops_before_the_steps_that_the_device_runs(gpu, cache):
    pipeline = fl.Pipeline(fl.Resize(9), NORMALIZE)
    options = {"epochs": 2, "last": "pad", "threads": 1, "prefetch": 0}
    loader = on_gpu(pipeline=pipeline, cache=cache, **options)
    on_host = small_loader(pipeline=pipeline, framework="torch", **options)
    assert bits(list(loader)) == bits(list(on_host))
    assert loader.stats()["cache_hits"]


def leaves(value):
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value] if torch.is_tensor(value) else []


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "channels_last"])
@pytest.mark.parametrize("end", [fl.PadToLargest(8), fl.AsLists()], ids=str)
def test_unequal_sizes_get_the_same_bits(gpu, end, layout):
    steps = [fl.Decode(), fl.RandomShortestSize((24, 40), 70), NORMALIZE]
    steps.append(fl.ConvertBoundingBoxFormat("xywh"))
    data = detections((), "masks")
    options = {"batch_size": 5, "framework": "torch", "layout": layout, "last": "pad"}
    ours = fl.Loader(data, [steps, end], device="cuda", **options)
    for batch, expected in zip(ours, fl.Loader(data, [steps, end], **options), strict=True):
        assert batch["image"][0].shape[2 if layout == "NHWC" else 0] == 3
        for own, other in zip(leaves(batch), leaves(expected), strict=True):
            assert torch.equal(own.cpu(), other)
        if gpu:
            assert len(gpu.published[-1][1]) == len(leaves(batch))
    if gpu:
        assert not gpu.overwritten
        assert end == fl.AsLists() or {dtype for dtype, _ in gpu.uploads} == {torch.uint8}


@pytest.mark.filterwarnings("ignore::feedline.errors.DataWarning")
@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "errors"])
def test_every_kind_of_batch_arrives_whole_under_load(gpu, kind, executor):
    """On a GPU, each batch is read behind other work, and dropped before that read has run."""
    if gpu and executor == "processes" and kind != "padded":
        pytest.skip("one kind is enough for the stand-in, as workers take a while to start")
    options = {"framework": "torch", "epochs": 2 if gpu else 20, "threads": 1 if gpu else 8}
    work = torch.ones(1, 1) if gpu else torch.ones(4096, 4096, device="cuda")
    seen = []
    with loader_for(kind, device="cuda", executor=executor, **options) as loader:
        for batch in loader:
            assert gpu or all(leaf.is_cuda for leaf in leaves(batch))
            work @ work
            seen.append([leaf.clone() for leaf in leaves(batch)])
    for own, expected in zip(seen, loader_for(kind, **options), strict=True):
        assert own and all(
            ours.dtype == theirs.dtype and torch.equal(ours.cpu(), theirs)
            for ours, theirs in zip(own, leaves(expected), strict=True)
        )
    if gpu:
        assert not gpu.overwritten
        assert executor == "threads" or any(pinned for _, pinned in gpu.uploads)
