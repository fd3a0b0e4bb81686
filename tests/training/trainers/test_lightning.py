"""Lightning, with the iterator as it is."""

import pytest

lightning = pytest.importorskip("lightning")
import torch  # noqa: E402
from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402

from support.trainers import RANKS, assert_same_weights, from_all_ranks, load, load_samples, rows, samples  # noqa: E402

STEP = 4 * RANKS


class Model(lightning.LightningModule):
    def __init__(self, syncs_steps=True):
        super().__init__()
        torch.manual_seed(0)
        self.network = torch.nn.Sequential(
            torch.nn.Flatten(), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 64)
        )
        self.steps, self.syncs_steps = [], syncs_steps

    def training_step(self, batch):
        self.steps.append(rows(batch))
        self.log("trained", batch["labels"].float().mean(), on_step=False, on_epoch=True, sync_dist=True)
        return torch.nn.functional.cross_entropy(self.network(batch["pixel_values"]), batch["labels"])

    def test_step(self, batch):
        mean = batch["labels"].float().mean()
        self.log("mean", mean, on_step=self.syncs_steps, on_epoch=True, sync_dist=True)

    validation_step = test_step

    def predict_step(self, batch):
        return batch["labels"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def make(callbacks=(), **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    ranks = {"accelerator": "cpu", "devices": RANKS, "strategy": "ddp" if RANKS > 1 else "auto"}
    return lightning.Trainer(
        **quiet, **ranks, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **options
    )


def test_a_short_last_step_takes_nothing_from_another_bucket():
    count = 2 * STEP + RANKS
    batches = load(count, reader={"bucket_by": range(count), "bucket_size": STEP})
    steps = make().predict(Model(), batches)
    assert [set((labels // STEP).tolist()) for labels in steps] == [{0}, {1}, {2}]
    assert sorted(from_all_ranks(torch.cat(steps).tolist())) == list(range(count))


@pytest.mark.parametrize(("load", "count"), [(load, 16), (load, 17), (load, 23), (load_samples, 17)])
def test_fit_counts_each_sample_once(load, count):
    model, trainer, batches = Model(), make(max_epochs=2), load(count, shuffle=True)
    if trainer.is_global_zero:
        next(iter(batches))
    trainer.fit(model, batches, load(9))
    first, second = model.steps[: len(batches)], model.steps[len(batches) :]
    assert samples(first) == samples(second) == list(range(count))
    assert first != second
    assert trainer.callback_metrics["trained"].item() == pytest.approx((count - 1) / 2)
    assert trainer.callback_metrics["mean_epoch"].item() == pytest.approx(4)


@pytest.mark.parametrize("load", [load, load_samples])
@pytest.mark.parametrize(("count", "batch_size"), [(3, 4), (17, 4), (23, 4), (9, 2), (5, 1)])
def test_evaluation_counts_each_sample_once(load, count, batch_size):
    model, trainer, batches = Model(syncs_steps=batch_size > 1), make(), load(count, batch_size)
    for run in trainer.validate, trainer.test:
        (metrics,) = run(model, batches, verbose=False)
        assert list(metrics.values()) == pytest.approx([(count - 1) / 2])
    assert sorted(from_all_ranks(torch.cat(trainer.predict(model, batches)).tolist())) == list(range(count))


def test_training_goes_on_after_a_validation_of_uneven_length():
    trainer = make(max_epochs=2, val_check_interval=1)
    trainer.fit(Model(syncs_steps=False), load(2 * STEP), load(3, 1))
    assert (trainer.global_step, trainer.callback_metrics["mean"].item()) == (4, 1)


def test_padding_that_was_asked_for_stays():
    predictions = make().predict(Model(), load(9, last_batch="pad"))
    assert {len(batch) for batch in predictions} == {4}


def test_a_loop_in_a_hook_is_left_alone():
    class Looping(Model):
        def on_predict_start(self):
            self.sizes = {len(batch["labels"]) for batch in load(9)}

    make().predict(model := Looping(), load(9))
    assert model.sizes == {4}


def test_an_iterator_inside_a_generator_is_served_too():
    class Wrapper:
        def __iter__(self):
            yield from load(17)

    assert sorted(from_all_ranks(torch.cat(make().predict(Model(), Wrapper())).tolist())) == list(range(17))


@pytest.mark.parametrize(
    ("load", "accumulated", "when"),
    [(load, 1, "every_n_train_steps"), (load_samples, 2, "every_n_train_steps"), (load, 1, "every_n_epochs")],
)
def test_any_checkpoint_resumes_with_the_same_samples(shared_path, load, accumulated, when):
    def fit(*callbacks, checkpoint=None):
        trainer = make(callbacks, max_epochs=2, accumulate_grad_batches=accumulated)
        trainer.fit(model := Model(), load(3 * STEP + 1, shuffle=True), load(5), ckpt_path=checkpoint)
        return model

    unbroken = fit(ModelCheckpoint(shared_path, "{step}", save_top_k=-1, **{when: 1}))
    for path in sorted(shared_path.glob("*.ckpt"))[:5]:
        resumed = fit(checkpoint=path)
        assert resumed.steps == unbroken.steps[int(path.stem.removeprefix("step=")) * accumulated :], path
        assert_same_weights(resumed.network[2], unbroken.network[2])
