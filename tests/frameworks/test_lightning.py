import json
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from training import indices, run_python, small_loader

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:Checkpoint directory")]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(192, 3)
        self.trained, self.validated = [], []

    def training_step(self, batch):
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


def fit(callbacks=(), checkpoint=None, validate=True, **options):
    # Built before the process group exists.
    train, validation = training_loader(), small_loader(9, framework="torch", shard="auto")
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        **quiet,
        **options,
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
