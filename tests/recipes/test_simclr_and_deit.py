import numpy as np
import pytest
from pictures import jpegs

import feedline as fl

DATA = fl.from_arrays(jpegs(8), np.arange(8))


def first_batch(pipeline):
    return fl.Loader(DATA, pipeline, batch_size=8).peek()


def test_simclr_is_the_usual_list_of_transforms():
    view = [
        fl.RandomResizedCrop(224),
        fl.RandomHorizontalFlip(),
        fl.RandomApply([fl.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        fl.RandomGrayscale(0.2),
        fl.RandomApply([fl.GaussianBlur(23, (0.1, 2.0))], 0.5),
    ]
    normalize = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
    assert fl.recipes.simclr() == fl.Pipeline(fl.Decode(), fl.Views(2, view), normalize)


def test_simclr_views_differ():
    views = first_batch(fl.recipes.simclr(size=32, views=3, strength=0.5, blur=0))["image"]
    assert [(view.shape, view.dtype) for view in views] == [((8, 32, 32, 3), np.float32)] * 3
    assert (views[0] != views[1]).any((1, 2, 3)).all()


@pytest.mark.parametrize("options", [{}, {"mixup": 0}, {"cutmix": 0}, {"mixup": 0, "cutmix": 0}])
def test_deit_gives_smoothed_rows(options):
    batch = first_batch(fl.recipes.deit(size=48, num_classes=10, **options))
    assert batch["image"].shape == (8, 48, 48, 3)
    np.testing.assert_allclose(batch["label"].sum(1), 1, 1e-6)
    np.testing.assert_allclose(batch["label"][:, 8:], 0.01, 1e-6)
    assert ((batch["label"] > 0.0101).sum(1) == (1 if len(options) == 2 else 2)).all()


def test_deit_can_leave_labels_alone():
    pipeline = fl.recipes.deit(size=48, mixup=0, cutmix=0, label_smoothing=0)
    assert first_batch(pipeline)["label"].tolist() == list(range(8))


def test_evaluation_is_a_centre_crop():
    assert fl.recipes.simclr(train=False) == fl.recipes.imagenet(train=False)
    assert fl.recipes.deit(train=False) == fl.recipes.imagenet(False, interpolation="bicubic")
