"""Hugging Face's Trainer."""

import json

import pytest

from raydali import data
from raydali.errors import ArgumentError, StateError

transformers = pytest.importorskip("transformers")
import torch  # noqa: E402

from raydali.integrations.transformers import Trainer  # noqa: E402
from support.trainers import RANKS, Numbers, assert_same_weights, load, load_samples, rows, samples, whole  # noqa: E402

STEP = 4 * RANKS


class Model(transformers.ConvNextForImageClassification):
    def __init__(self):
        torch.manual_seed(0)
        sizes = {"num_channels": 1, "patch_size": 1, "num_stages": 1, "hidden_sizes": [4], "depths": [2]}
        options = {"num_labels": 64, "initializer_range": 1.0, "layer_scale_init_value": 1.0}
        super().__init__(transformers.ConvNextConfig(**sizes, **options, drop_path_rate=0.5))
        self.loss_type, self.steps = "ForImageClassification", []
        self.register_forward_pre_hook(self.note, with_kwargs=True)

    def note(self, module, positional, batch):
        if self.training:
            self.steps.append(rows(batch))


@pytest.fixture
def make(shared_path):
    def make(train=None, evaluate=None, kind=Trainer, parts=None, **options):
        defaults = {
            "per_device_train_batch_size": 4,
            "per_device_eval_batch_size": 4,
            "num_train_epochs": 2,
            "use_cpu": True,
            "disable_tqdm": True,
            "save_strategy": "no",
            "learning_rate": 0.01,
        }
        args = transformers.TrainingArguments(shared_path, **defaults | options)
        return kind(Model(), args, train_dataset=train, eval_dataset=evaluate, **parts or {})

    return make


@pytest.mark.parametrize("count", [16, 17, 22])
def test_an_epoch_trains_on_each_sample_once(make, count):
    batches = load(count, shuffle=True)
    next(iter(batches))
    trainer = make(batches, gradient_accumulation_steps=2)
    trainer.train()
    steps = trainer.model.steps
    first, second = steps[: len(batches)], steps[len(batches) :]
    assert samples(first) == samples(second) == list(range(count))
    assert first != second


@pytest.mark.parametrize("count", [1, 16, 42, 47])
def test_evaluation_counts_each_sample_once_and_in_order(make, count):
    def compute_metrics(found):
        assert found.label_ids.tolist() == list(range(count))
        torch.testing.assert_close(torch.from_numpy(found.inputs), batch["pixel_values"])
        return {"samples": len(found.predictions)}

    batch, batches = whole(count), load(count)
    trainer = make(None, batches, parts={"compute_metrics": compute_metrics}, include_for_metrics=["inputs"])
    expected = trainer.model.eval()(**batch)
    for _ in range(2):
        metrics = trainer.evaluate()
        assert metrics["eval_samples"] == count
        assert metrics["eval_loss"] == pytest.approx(expected.loss.item(), rel=1e-5)
    torch.testing.assert_close(torch.from_numpy(trainer.predict(batches).predictions), expected.logits)


def test_a_loss_that_is_divided_by_the_count_of_all_ranks(make):
    def compute_loss(outputs, labels, num_items_in_batch):
        return labels.sum() / num_items_in_batch

    trainer = make(None, load(13), parts={"compute_loss_func": compute_loss})
    assert trainer.evaluate()["eval_loss"] == pytest.approx(6)
    assert trainer.args.average_tokens_across_devices


def test_several_sets_and_metrics_by_batch(make):
    seen = []

    def compute_metrics(found, compute_result):
        seen.extend(found.label_ids.tolist())
        return {"samples": len(seen)} if compute_result else None

    ordinary = [{name: values[row] for name, values in whole(5).items()} for row in range(5)]
    sets = {"ours": load(9), "ordinary": ordinary, "dropped": load(9, last_batch="drop")}
    metrics = make(None, sets, parts={"compute_metrics": compute_metrics}, batch_eval_metrics=True).evaluate()
    assert seen == [*range(9), *range(5), *range(8)]
    assert [metrics[f"eval_{name}_samples"] for name in sets] == [9, 14, 22]


@pytest.mark.parametrize(("accumulated", "stops"), [(1, [4, 5, 6]), (2, [2, 3, 4])])
def test_a_resume_reads_only_the_rest_and_ends_with_the_same_weights(make, shared_path, accumulated, stops):
    count = 4 * STEP + 1
    options = {"gradient_accumulation_steps": accumulated, "restore_callback_states_from_checkpoint": True}
    options |= {"eval_strategy": "steps", "eval_steps": 2}
    unbroken = make(
        load(count, shuffle=True, seed=3), load(5), save_strategy="steps", save_steps=1, **options
    )
    unbroken.train()
    unbroken.accelerator.wait_for_everyone()
    for stop in stops:
        dataset = Numbers(count)
        resumed = make(load(dataset, shuffle=True), load(5), **options)
        resumed.train(resume_from_checkpoint=str(shared_path / f"checkpoint-{stop}"))
        epoch, updates = divmod(stop, -(-5 // accumulated))
        rest = unbroken.model.steps[5 * epoch + updates * accumulated :]
        assert resumed.model.steps == rest
        assert dataset.read[: len(rest[0])] == [number for number, _ in rest[0]]
        assert_same_weights(resumed.model, unbroken.model)


def test_a_resume_keeps_the_samples_of_an_update_or_says_so(make, shared_path):
    unbroken = make(load(48, shuffle=True), save_strategy="steps", save_steps=2, num_train_epochs=1)
    unbroken.train()
    unbroken.accelerator.wait_for_everyone()
    checkpoint = shared_path / "checkpoint-2"

    def resume(count=48, **options):
        trainer = make(load(count, 2, True), per_device_train_batch_size=2, num_train_epochs=1, **options)
        trainer.train(resume_from_checkpoint=str(checkpoint))
        return samples(trainer.model.steps)

    rest = samples(unbroken.model.steps[2:])
    assert resume(gradient_accumulation_steps=2) == rest
    with pytest.raises(StateError, match=f"saved after {2 * STEP} samples.*ignore_data_skip"):
        resume()
    assert set(resume(ignore_data_skip=True)) > set(samples(unbroken.model.steps[:2]))
    with pytest.raises(StateError, match="length was 48 and is now 40"):
        resume(40, gradient_accumulation_steps=2)

    state = json.loads((checkpoint / "trainer_state.json").read_text())
    del state["stateful_callbacks"]["RaydaliState"]
    unbroken.accelerator.wait_for_everyone()
    if unbroken.is_world_process_zero():
        (checkpoint / "trainer_state.json").write_text(json.dumps(state))
    unbroken.accelerator.wait_for_everyone()
    assert resume(gradient_accumulation_steps=2, save_strategy="epoch") == rest


def test_a_dataloader_trains_evaluates_and_resumes(make, shared_path):
    def train(checkpoint=None, **options):
        trainer = make(load_samples(17, shuffle=True), num_train_epochs=1, **options)
        trainer.train(checkpoint)
        trainer.accelerator.wait_for_everyone()
        return trainer

    unbroken = train(save_strategy="steps", save_steps=2)
    assert samples(unbroken.model.steps) == list(range(17))
    assert train(str(shared_path / "checkpoint-2")).model.steps == unbroken.model.steps[2:]
    assert unbroken.predict(load_samples(9)).label_ids.tolist() == list(range(9))


def test_it_combines_with_another_trainer(make):
    class Both(Trainer, transformers.Seq2SeqTrainer):
        pass

    args = transformers.Seq2SeqTrainingArguments(
        make().args.output_dir, per_device_eval_batch_size=4, use_cpu=True
    )
    assert Both(Model(), args).predict(load(9)).label_ids.tolist() == list(range(9))


def test_the_plain_trainer_names_the_fix(make):
    class Overriding(transformers.Trainer):
        def get_train_dataloader(self, dataset=None):
            return load(9)

        get_eval_dataloader = get_train_dataloader

    for kind in transformers.Trainer, Overriding:
        trainer = make(load(9), load_samples(9), kind)
        for run in trainer.evaluate, trainer.train:
            with pytest.raises(ArgumentError, match=r"raydali\.integrations\.transformers import Trainer"):
                run()


def test_arguments_that_cannot_hold_are_named(make, caplog):
    with pytest.raises(ArgumentError, match=r"is 2, but by `per_device_train_batch_size`.* 4"):
        make(load(9, 2)).train()
    with pytest.raises(ArgumentError, match="per_device_eval_batch_size"):
        make().evaluate(load(9, 2))
    with pytest.raises(ArgumentError, match="auto_find_batch_size"):
        make(load(9), auto_find_batch_size=True).train()
    with pytest.raises(ArgumentError, match="repeat the first epoch"):
        make(data.mix([data.files(["a.jpg"])], [1])).train()
    with pytest.raises(ArgumentError, match="among 3 ranks"):
        make().evaluate(load(9, rank=0, world_size=3))
    assert "without the Trainer's" not in caplog.text
    make(parts={"data_collator": list}, dataloader_drop_last=True).evaluate(load(9))
    assert "without the Trainer's data_collator, dataloader_drop_last." in caplog.text
