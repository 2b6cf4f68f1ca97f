"""The pages of the manual whose examples use a framework."""

import pytest
from manual.pages import pages_run_in
from manual.running import run_page
from manual.workplace import workplace  # noqa: F401
from small_models import keras_model, vit_trainer
from training import small_loader

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("workplace")]


def accelerate(names):
    import torch
    from accelerate import Accelerator

    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    return {"accelerator": Accelerator(cpu=True), "model": model, "optimizer": optimizer}


def trainer_with_a_checkpoint(names):
    train, test = (small_loader(8, framework="torch") for _ in range(2))
    vit_trainer("run", train, num_train_epochs=1).train()
    resuming = vit_trainer("run", num_train_epochs=2)
    return {"model": resuming.model, "args": resuming.args} | loaders(train, test)


def lightning_model(names):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(3, 4)

        def training_step(self, batch):
            logits = self.linear(batch["image"].mean((2, 3)))
            return torch.nn.functional.cross_entropy(logits, batch["label"])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    return {"model": Model()}


def loaders(train, test):
    return {"train_loader": train, "test_loader": test}


GIVENS = {
    "frameworks.md": {
        "PyTorch": lambda names: {"epochs": 2, "data": names["fl"].open("imagenet/train")},
        "Lightning": lightning_model,
        "Accelerate": accelerate,
        "Hugging Face Trainer": trainer_with_a_checkpoint,
        "Keras 3": lambda names: (
            {"model": keras_model()} | loaders(small_loader(4), small_loader(4))
        ),
        "TensorFlow": lambda names: {"loader": small_loader()},
    },
}


@pytest.mark.parametrize("page", pages_run_in("frameworks"), ids=str)
def test_the_examples_run(page):
    run_page(page, GIVENS.get(page.name))
