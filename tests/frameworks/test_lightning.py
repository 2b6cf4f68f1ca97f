import json
import sys
from itertools import islice
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from training import indices, run_python, small_loader

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:Checkpoint directory")]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(192, 3)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        batch = batch[0] if isinstance(batch, list) else batch
        self.trained.append(batch["index"].tolist())
        return torch.nn.functional.cross_entropy(
            self.linear(batch["image"].flatten(1)), batch["label"]
        )

    def validation_step(self, batch):
        self.validated += batch["index"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


def training_loader(**options):
    return small_loader(framework="torch", shuffle=True, **{"shard": "auto"} | options)


def fit(callbacks=(), checkpoint=None, validate=True, train=None, validation=None, **options):
    # Built before the process group exists.
    train = train or training_loader()
    validation = validation or small_loader(9, framework="torch", shard="auto")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=any(isinstance(one, ModelCheckpoint) for one in callbacks),
        **quiet,
        **{"max_epochs": 3} | options,
    )
    trainer.fit(model := Model(), train, validation if validate else None, ckpt_path=checkpoint)
    return model


def test_fit_sees_the_loaders_epochs_and_validates_on_every_sample():
    model = fit()
    assert model.trained == indices(training_loader(epochs=3))
    assert model.validated == [*range(8), *range(9), *range(9), *range(9)]  # First a sanity check.


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}])
def test_a_checkpoint_resumes_to_the_same_weights(tmp_path, when, validate):
    unbroken = fit([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)], validate=validate)
    for step in (6, 12) if "every_n_epochs" in when else (1, 5, 6, 8, 12):
        resumed = fit(checkpoint=tmp_path / f"step={step}.ckpt", validate=validate)
        assert resumed.trained == unbroken.trained[step:], step
        assert torch.equal(resumed.linear.weight, unbroken.linear.weight)


def every_step(folder):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)


@pytest.mark.parametrize(
    ("epochs", "options", "steps"),
    [
        (None, {"max_steps": 15}, 15),
        (None, {"max_steps": 15, "val_check_interval": 4}, 15),
        (None, {"max_epochs": 2, "limit_train_batches": 12}, 24),
        (2, {"max_epochs": 2}, 24),
        (2, {"max_steps": 20, "validate": False}, 20),
    ],
)
def test_passes_of_several_epochs_repeat_none_and_resume(tmp_path, epochs, options, steps):
    unbroken = fit([every_step(tmp_path)], train=training_loader(epochs=epochs), **options)
    assert unbroken.trained == indices(training_loader(epochs=4))[:steps]
    for step in (1, 4, 6, 7, 12, 13):
        loader = training_loader(epochs=epochs)
        resumed = fit(checkpoint=tmp_path / f"step={step}.ckpt", train=loader, **options)
        assert resumed.trained == unbroken.trained[step:], step


def test_an_endless_loader_resumes_from_a_checkpoint_saved_after_fit(tmp_path):
    first = fit(train=training_loader(epochs=None), max_steps=8)
    first.trainer.save_checkpoint(tmp_path / "last.ckpt")
    rest = fit(checkpoint=tmp_path / "last.ckpt", train=training_loader(epochs=None), max_steps=14)
    assert first.trained + rest.trained == indices(islice(training_loader(epochs=None), 14))


@pytest.mark.parametrize("other", [{"epochs": None}, {"count": 48}], ids=["endless", "longer"])
def test_a_loader_that_is_cycled_beside_another_repeats_no_epoch(tmp_path, other):
    def run(**options):
        return fit(train=[training_loader(), training_loader(**other)], max_steps=20, **options)

    unbroken = run(callbacks=[every_step(tmp_path)])
    assert unbroken.trained == indices(training_loader(epochs=4))[:20]
    for step in (2, 6, 7, 12):
        resumed = run(checkpoint=tmp_path / f"step={step}.ckpt")
        assert resumed.trained == unbroken.trained[step:], step


def test_a_callback_may_look_at_the_training_loader(tmp_path):
    look = LambdaCallback(
        on_train_batch_end=lambda trainer, *_: next(iter(trainer.train_dataloader))
    )
    unbroken = fit([look, every_step(tmp_path)])
    assert unbroken.trained == indices(training_loader(epochs=3))
    for step in (1, 3, 6, 7):
        resumed = fit(checkpoint=tmp_path / f"step={step}.ckpt")
        assert resumed.trained == unbroken.trained[step:], step


@pytest.mark.parametrize("by", ["a callback", "validation"])
def test_a_whole_pass_over_the_training_loader_leaves_its_state_alone(tmp_path, by):
    def run(callbacks=(), checkpoint=None):
        train, sizes = training_loader(), []
        if by == "validation":
            options = {"validation": train, "val_check_interval": 2, "num_sanity_val_steps": 0}
            return fit(callbacks, checkpoint, train=train, **options)
        look = LambdaCallback(on_train_batch_end=lambda *_: sizes.append(len(list(train))))
        model = fit([look, *callbacks], checkpoint, train=train)
        assert set(sizes) == {6}
        return model

    when = {"save_on_train_epoch_end": False} if by == "validation" else {"every_n_train_steps": 2}
    unbroken = run([ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)])
    assert unbroken.trained == indices(training_loader(epochs=3))
    for step in (2, 4, 6, 8):
        resumed = run(checkpoint=tmp_path / f"step={step}.ckpt")
        assert resumed.trained == unbroken.trained[step:], step
        assert by != "validation" or len(resumed.validated) % 22 == 0


def test_two_processes_share_each_epoch_and_resume_from_rank_zeros_checkpoint(tmp_path):
    run_python(__file__, tmp_path, ranks=2)
    for rank in range(2):
        expected = indices(training_loader(epochs=3, shard=(rank, 2)))
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == [expected, expected[4:]]


if __name__ == "__main__":
    folder, ddp = Path(sys.argv[1]), {"strategy": "ddp", "devices": 2}
    unbroken = fit([ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=4)], **ddp)
    resumed = fit(checkpoint=folder / "step=4.ckpt", **ddp)
    assert torch.equal(resumed.linear.weight, unbroken.linear.weight)
    (folder / f"{unbroken.global_rank}.json").write_text(
        json.dumps([unbroken.trained, resumed.trained])
    )
