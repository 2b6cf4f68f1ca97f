import numpy as np
import pytest
from pictures import noise

import feedline as fl
from feedline.errors import StepError

A = pytest.importorskip("albumentations")
pytestmark = pytest.mark.frameworks

IMAGE = noise(20, 30)
TARGETS = {
    "mask": IMAGE[..., 0].astype(np.int64) * 100,
    "boxes": [[0, 0, 0.5, 0.1], [0.25, 0.3, 0.75, 0.6]],
    "box_labels": [7, 8],
}


@pytest.mark.parametrize("channels", [1, 3])
def test_a_transform_changes_the_image(channels):
    image, transform = IMAGE[..., :channels], A.Compose([A.InvertImg(p=1), A.VerticalFlip(p=1)])
    assert np.array_equal(fl.Pipeline(fl.Map(transform))(image), 255 - image[::-1])
    assert np.array_equal(fl.Pipeline(fl.Map(A.InvertImg(p=1)))(image), 255 - image)


@pytest.mark.parametrize("label_fields", [None, ["labels"]])
def test_mask_and_boxes_go_along(label_fields):
    boxes = A.BboxParams("albumentations", label_fields=label_fields)
    step = fl.Map(A.Compose([A.HorizontalFlip(p=1), A.CenterCrop(20, 20)], boxes), "sample")
    made = fl.Pipeline(step)(IMAGE, **TARGETS)
    expected = fl.Pipeline(fl.RandomHorizontalFlip(1), fl.CenterCrop(20))(IMAGE, **TARGETS)
    assert all(np.array_equal(made[name], expected[name]) for name in ("image", "mask"))
    np.testing.assert_allclose(made["boxes"], expected["boxes"][1:], atol=1e-6)
    assert made["box_labels"].tolist() == [8]
    assert fl.Pipeline(step)(IMAGE, boxes=[], box_labels=[])["boxes"].shape == (0, 4)


def test_boxes_that_the_transform_would_leave_behind_are_refused():
    with pytest.raises(StepError, match="bbox_params"):
        fl.Pipeline(fl.Map(A.Compose([A.HorizontalFlip()]), "sample"))(IMAGE, **TARGETS)


def test_its_draws_are_reproducible_and_independent():
    step = fl.Map(A.Compose([A.HorizontalFlip(), A.VerticalFlip()]))

    def corners(**options):
        loader = fl.Loader(fl.from_arrays([IMAGE] * 40), step, epochs=2, **options)
        return np.concatenate([batch["image"][:, 0, 0, 0] for batch in loader]).tolist()

    made = corners(batch_size=40, threads=1)
    assert made == corners(batch_size=7, threads=4)
    assert len(set(made)) == 4 and made[:40] != made[40:]
