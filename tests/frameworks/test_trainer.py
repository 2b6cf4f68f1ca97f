import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from small_models import vit_trainer
from training import AUGMENT, run_python, small_data, small_loader

import feedline as fl
from feedline.adapters.transformers import Trainer

pytestmark = pytest.mark.frameworks

PLAIN = fl.Pipeline(fl.CenterCrop(8), fl.Rescale(-1, 1))


def training_loader(pipeline=AUGMENT, **options):
    return small_loader(22, pipeline, framework="torch", shuffle=True, shard="auto", **options)


def resume(checkpoint, loader, **arguments):
    trainer = vit_trainer(checkpoint.parent, loader, save_strategy="no", **arguments)
    # A ViT is saved under older names, which only from_pretrained translates back.
    trainer.model.load_state_dict(type(trainer.model).from_pretrained(checkpoint).state_dict())
    trainer.train(resume_from_checkpoint=str(checkpoint))
    return trainer


def watch(trainer):
    seen = []
    trainer.model.register_forward_pre_hook(
        lambda _, __, inputs: seen.append(inputs["pixel_values"]), with_kwargs=True
    )
    return seen


def test_training_sees_the_loaders_epochs_without_padding(tmp_path):
    trainer = vit_trainer(
        tmp_path, training_loader(last="pad"), num_train_epochs=2, save_strategy="no"
    )
    seen = watch(trainer)
    assert trainer.train().global_step == 12
    torch.testing.assert_close(
        seen, [batch["image"] for batch in training_loader(epochs=2)], rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("epochs", "arguments", "resumes"),
    [
        (1, {"num_train_epochs": 3}, {2: 2, 6: 6, 8: 8}),
        (1, {"num_train_epochs": 3, "gradient_accumulation_steps": 4}, {2: 6, 3: 10}),
        (None, {"max_steps": 15}, {8: 8}),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights_and_reads_nothing_twice(
    tmp_path, epochs, arguments, resumes
):
    unbroken = vit_trainer(tmp_path, training_loader(epochs=epochs), save_steps=1, **arguments)
    everything = watch(unbroken)
    unbroken.train()
    for step, batches_done in resumes.items():
        loader = training_loader(epochs=epochs)
        resumed = resume(tmp_path / f"checkpoint-{step}", loader, **arguments)
        torch.testing.assert_close(
            resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
        )
        assert loader.stats()["samples"] == sum(map(len, everything[batches_done:]))


def check_evaluation(folder, count, **options):
    loader = small_loader(count, PLAIN, framework="torch", **options)
    trainer = vit_trainer(
        folder, evaluation={"a": loader}, compute_metrics=lambda p: {"rows": len(p.label_ids)}
    )
    metrics, predicted = trainer.evaluate(), trainer.predict(loader)

    whole = small_loader(count, PLAIN, batch_size=count, framework="torch", shard=False).peek()
    expected = trainer.model.eval()(whole["image"], labels=whole["label"])
    assert metrics["eval_a_rows"] == count
    assert metrics["eval_a_loss"] == pytest.approx(expected.loss.item(), 1e-6)
    np.testing.assert_allclose(predicted.predictions, expected.logits.detach(), atol=1e-6)
    np.testing.assert_array_equal(predicted.label_ids, whole["label"])


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_evaluation_counts_each_sample_once(tmp_path, last):
    check_evaluation(tmp_path, 23, batch_size=10, last=last)


def test_metrics_by_batch_learn_which_is_the_last(tmp_path):
    calls = []

    def note(prediction, compute_result):
        calls.append((len(prediction.label_ids), compute_result))
        return {}

    loader = small_loader(10, PLAIN, framework="torch", last="pad")
    vit_trainer(
        tmp_path, evaluation=loader, compute_metrics=note, batch_eval_metrics=True
    ).evaluate()
    assert calls == [(4, False), (4, False), (2, True)]


class Captioner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, pixel_values, input_ids=None, attention_mask=None, labels=None, **others):
        self.seen.append({"input_ids": input_ids, "attention_mask": attention_mask} | others)
        logits = self.weight * input_ids.sum(1)
        return {"loss": (logits - labels).abs().mean(), "logits": logits}


def captioning(folder, fields, last="keep", trainer=(), **arguments):
    loader = fl.Loader(small_data(6, **fields), PLAIN, batch_size=4, last=last, framework="torch")
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, num_train_epochs=1, **quiet | arguments)
    trainer = Trainer(Captioner(), arguments, train_dataset=loader, **dict(trainer))
    trainer.train()
    return trainer


TOKENS = np.arange(18).reshape(6, 3)
RAGGED = [np.arange(1, row + 2) for row in range(6)]


@pytest.mark.parametrize("last", ["keep", "pad"])
@pytest.mark.parametrize("collator", [None, transformers.DefaultDataCollator()])
def test_the_model_gets_every_field_that_it_takes(tmp_path, last, collator):
    fields = {"input_ids": TOKENS, "attention_mask": TOKENS % 2, "source": np.arange(6)}
    seen = captioning(tmp_path, fields, last, {"data_collator": collator}).model.seen
    for name in ("input_ids", "attention_mask"):
        np.testing.assert_array_equal(torch.cat([inputs[name] for inputs in seen]), fields[name])
    assert not {"source", "index", "valid"} & seen[0].keys()


def test_fields_can_be_kept_renamed_and_left_out(tmp_path):
    fields = {"tokens": TOKENS, "attention_mask": TOKENS % 2, "source": np.arange(6)}
    names = {"image": "pixel_values", "label": "labels", "tokens": "input_ids"}
    trainer = {"input_names": names | {"attention_mask": None}}
    first = captioning(tmp_path, fields, trainer=trainer, remove_unused_columns=False).model.seen[0]
    assert first["input_ids"].tolist() == TOKENS[:4].tolist() and first["attention_mask"] is None
    assert first["source"].tolist() == [0, 1, 2, 3] and not {"tokens", "index"} & first.keys()


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_a_collator_makes_the_batch_in_training_and_prediction(tmp_path, last):
    def collate(examples):
        tokens = [example["input_ids"] for example in examples]
        return {
            "pixel_values": torch.stack([example["pixel_values"] for example in examples]),
            "input_ids": torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True),
            "labels": torch.tensor([example["label"] for example in examples]),
            "captions": [example["text"] for example in examples],
        }

    fields = {"input_ids": RAGGED, "text": list("abcdef")}
    trainer = captioning(tmp_path, fields, last, {"data_collator": collate}, learning_rate=0)
    assert [inputs["captions"] for inputs in trainer.model.seen] == [list("abcd"), list("ef")]
    predicted = trainer.predict(trainer.train_dataset).predictions
    assert predicted.tolist() == [row.sum() for row in RAGGED]


def test_a_tokenizer_pads_as_it_does_for_any_dataset(tmp_path):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    trainer = captioning(tmp_path, {"input_ids": RAGGED}, trainer={"processing_class": tokenizer})
    assert trainer.model.seen[1]["attention_mask"].tolist() == [[1] * 5 + [0], [1] * 6]


def test_a_ragged_input_without_a_collator_is_refused(tmp_path):
    with pytest.raises(fl.FeedlineError, match=r'"input_ids", whose rows .* data_collator'):
        captioning(tmp_path, {"input_ids": RAGGED})


@pytest.mark.parametrize("last", ["keep", "pad"])
def test_rows_that_form_no_tensor_go_as_a_list_if_input_names_asks(tmp_path, last):
    """As DETR and Mask2Former take their targets."""
    names = {"image": "pixel_values", "label": "labels", "objects": "classes", "text": "captions"}
    fields = {"input_ids": TOKENS, "objects": RAGGED, "text": list("abcdef")}
    first, second = captioning(tmp_path, fields, last, {"input_names": names}).model.seen
    torch.testing.assert_close(first["classes"] + second["classes"], [*map(torch.tensor, RAGGED)])
    assert second["captions"] == ["e", "f"]


def test_labels_that_form_no_tensor_give_a_loss_but_are_not_gathered(tmp_path):
    names = {"image": "pixel_values", "label": "labels", "objects": "classes"}
    fields = {"input_ids": TOKENS, "objects": [np.arange(4 + row) for row in range(6)]}
    trainer = captioning(tmp_path, fields, trainer={"input_names": names}, learning_rate=0)
    assert trainer.predict(trainer.train_dataset).predictions.tolist() == TOKENS.sum(1).tolist()
    trainer.label_names = ["labels", "classes"]
    loss = (TOKENS.sum(1) - np.arange(6) % 3).mean()
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] == pytest.approx(loss)
    with pytest.raises(fl.FeedlineError, match=r'"classes" is a list.*prediction_loss_only'):
        trainer.predict(trainer.train_dataset)


def test_other_datasets_are_the_trainers_own_business(tmp_path):
    samples = [{"pixel_values": torch.zeros(3, 8, 8), "labels": 1}] * 9
    trainer = vit_trainer(tmp_path, samples, samples, num_train_epochs=1, save_strategy="no")
    assert trainer.train().global_step == 2 and len(trainer.predict(samples).predictions) == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'framework="torch"'),
        ({"framework": "torch", "epochs": 2}, "num_train_epochs"),
        ({"framework": "torch", "fields": ("image", "label")}, "input_names"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(fl.FeedlineError, match=message):
        vit_trainer(tmp_path, small_loader(**options)).train()


def test_two_processes(tmp_path):
    run_python(__file__, tmp_path, ranks=2)


def one_of_two_processes(folder):
    for count, options in [(9, {}), (9, {"last": "pad"}), (1, {}), (9, {"shard": False})]:
        check_evaluation(folder, count, **{"shard": "auto"} | options)

    arguments = {"num_train_epochs": 2, "ddp_find_unused_parameters": False}
    unbroken = vit_trainer(folder, training_loader(), save_steps=4, **arguments)
    seen = watch(unbroken)
    assert unbroken.train().global_step == 6 and sum(map(len, seen)) == 22
    torch.distributed.barrier()
    resumed = resume(Path(folder, "checkpoint-4"), training_loader(), **arguments)
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
    )
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    one_of_two_processes(sys.argv[1])
