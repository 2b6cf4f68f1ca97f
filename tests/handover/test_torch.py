import gc
import pickle
import sys

import numpy as np
import pytest
import torch
from detections import detections
from torchvision.models import detection
from training import AUGMENT, small_data, small_loader

import feedline as fl


def test_tensors_hold_the_numpy_values_channels_first():
    pairs = zip(
        small_loader(), small_loader(framework="torch", fields=("image", "label")), strict=True
    )
    for expected, (x, y) in pairs:
        assert x.is_contiguous() and y.dtype == torch.int64
        np.testing.assert_array_equal(x.permute(0, 2, 3, 1), expected["image"])
        np.testing.assert_array_equal(y, expected["label"])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "channels_last"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_is_the_memory_that_the_workers_wrote(layout, dtype):
    written = []

    def note(batch):
        written.append(batch["image"].ctypes.data)
        return batch

    pipeline = fl.Pipeline(AUGMENT, fl.MapBatch(note))
    loader = small_loader(4, pipeline, framework="torch", layout=layout, dtype=dtype)
    assert [loader.peek()["image"].data_ptr()] == written


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_short_floats_are_torchs_own_rounding(dtype):
    image = small_loader(framework="torch", dtype=dtype).peek()["image"]
    assert image.dtype == dtype
    assert torch.equal(image, small_loader(framework="torch").peek()["image"].to(dtype))


@pytest.mark.parametrize("stack", [None, "channels"])
def test_channels_last_changes_only_the_strides(stack):
    data = small_data(mask=np.zeros((22, 10, 10), np.uint8))
    pipeline = fl.Pipeline(fl.Views(2, AUGMENT, stack=stack))
    plain, last = (
        fl.Loader(data, pipeline, batch_size=4, framework="torch", layout=layout).peek()
        for layout in (None, "channels_last")
    )
    torch.testing.assert_close(last, plain, rtol=0, atol=0)
    for image in [last["image"]] if stack else last["image"]:
        assert image.is_contiguous(memory_format=torch.channels_last) and not image.is_contiguous()
    assert last["mask"][0].shape == (4, 8, 8)


def test_a_view_of_a_tensor_keeps_its_batch_from_being_reused():
    options = {"count": 64, "epochs": 4, "prefetch": 1, "framework": "torch", "dtype": "bfloat16"}
    expected = [batch["image"][1].clone() for batch in small_loader(**options)]
    kept = [batch["image"][1].detach() for batch in small_loader(**options)]
    gc.collect()
    assert torch.equal(torch.stack(kept), torch.stack(expected))


def test_dropped_tensors_give_their_memory_back():
    loader = small_loader(64, epochs=8, prefetch=1, framework="torch")
    assert len({batch["image"].data_ptr() for batch in loader}) <= 5


def test_text_stays_a_list_and_reversed_arrays_are_taken():
    pipeline = fl.Pipeline(
        AUGMENT, fl.MapBatch(lambda batch: batch | {"label": batch["label"][::-1]})
    )
    data = small_data(4, caption=["a", "b", "c", "d"])
    batch = fl.Loader(data, pipeline, batch_size=4, framework="torch").peek()
    assert list(batch["caption"]) == ["a", "b", "c", "d"]
    assert batch["label"].tolist() == [0, 2, 1, 0]


def test_other_devices_get_every_field():
    batch = small_loader(framework="torch", device="meta", last="pad").peek()
    assert {name: value.device.type for name, value in batch.items()} == dict.fromkeys(
        ["image", "label", "index", "valid"], "meta"
    )


def test_a_pickled_loader_still_gives_tensors():
    loader = small_loader(framework="torch", layout="channels_last", device=torch.device("cpu"))
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(loader)).peek(), loader.peek(), check_stride=True
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framework": "pytorch"}, "framework must be one of"),
        ({"device": "cuda"}, 'Add framework="torch"'),
        ({"layout": "channels_last"}, 'memory format of framework="torch"'),
        ({"layout": "CHW"}, "layout must be one of"),
        ({"framework": "torch", "device": "gpu"}, "no device of torch"),
        ({"framework": "torch", "device": "cuda:99"}, "is not there"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fl.FeedlineError, match=message):
        small_loader(**options)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    monkeypatch.delitem(sys.modules, "feedline.handover.jax", raising=False)
    with pytest.raises(ImportError, match=r"feedline\[jax\]"):
        small_loader(framework="jax")


def test_mask_r_cnn_takes_the_lists():
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    anchors = detection.rpn.AnchorGenerator(((16,),), ((1.0,),))
    head = detection.mask_rcnn.MaskRCNNHeads(4, (4,), 1)
    model = detection.MaskRCNN(
        backbone,
        min_size=32,
        max_size=48,
        rpn_anchor_generator=anchors,
        mask_head=head,
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(4, 4, 30),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(1024, 30),
    )
    pipeline = fl.Decode(), fl.ToDtype("float32", scale=True), fl.AsLists()
    options = {"framework": "torch", "fields": ("image", "targets")}
    ((images, targets),) = fl.Loader(detections((), "masks")[:3], pipeline, batch_size=3, **options)
    losses = model(images, targets)
    assert "loss_mask" in losses and torch.isfinite(sum(losses.values()))
