"""Real Paxml, which needs an environment of its own: `make paxml` builds one and runs this file."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from support.numbered import NAMES, numbered
from support.tutorials import EXAMPLES, code_in, run_blocks

pytest.importorskip("paxml", reason="Paxml is installed only by `make paxml`")

# The tutorial prints its input and `datasets`, but not the experiment around them.
EXPERIMENT = """
from paxml import experiment_registry
from paxml.tasks.vision.params import mnist
from praxis import pax_fiddle, py_utils

{code}

class Model(mnist.CNNModel):
    def compute_loss(self, predictions, input_batch):
        return super().compute_loss(predictions, py_utils.NestedMap(input_batch))

@experiment_registry.register
class Experiment(mnist.MnistExperiment):
    BATCH_SIZE, MOMENTUM, datasets = 128, 0.9, datasets

    def task(self):
        task = super().task()
        task.model.cls = Model
        return task
"""


def paxml_main(experiment, logs, mnist_root, *paths, evaluate=False):
    environment = {
        **os.environ,
        "DALI_EXTRA_PATH": str(mnist_root),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    command = [sys.executable, "-m", "paxml.main", "--exp", experiment, "--job_log_dir", str(logs)]
    if evaluate:
        command.append("--eval_on_test")
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]


def accuracies(folder):
    import tensorflow as tf

    return {
        event.step: float(tf.make_ndarray(value.tensor))
        for file in folder.glob("events*")
        for event in tf.compat.v1.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.tag == "Metrics/accuracy"
    }


def make_input(count, **fields):
    from praxis import base_hyperparams, pax_fiddle

    from raydali.integrations.praxis import PipelineInput

    fields = {"pipeline_arguments": {"count": count}, "output_map": NAMES, "options": {"actors": 0}, **fields}
    return base_hyperparams.instantiate(
        pax_fiddle.Config(PipelineInput, pipeline=numbered, batch_size=4, **fields)
    )


def test_training_input_resumes_across_epochs_and_a_peek_loses_nothing(tmp_path):
    first, second = make_input(10, is_training=True), make_input(10, is_training=True)
    for _ in range(3):
        first.get_next_padded()
    first.peek_padded()
    first.save(tmp_path / "input")
    second.restore(tmp_path / "input")
    for _ in range(5):
        np.testing.assert_equal(dict(second.get_next_padded()), dict(first.get_next_padded()))


def test_evaluation_weighs_each_sample_once_over_all_hosts():
    hosts = [make_input(10, reset_for_eval=True, num_infeed_hosts=2, infeed_host_index=i) for i in range(2)]
    for _ in range(2):
        batches = [batch for host in hosts for batch in iter(host.get_next, None)]
        assert len(batches) == 4
        assert sorted(n for b in batches for n in b.number[b.eval_sample_weights > 0]) == list(range(10))
        for host in hosts:
            host.reset()


def test_element_spec_is_clus():
    from clu.data.dataset_iterator import ArraySpec

    from raydali.plugin.jax.clu import DALIGenericPeekableIterator

    batches = DALIGenericPeekableIterator(numbered(10, batch_size=4), NAMES, size=10)
    assert batches.element_spec == {
        "number": ArraySpec(np.int32, (4,)),
        "noise": ArraySpec(np.float32, (4, 2)),
    }


def test_the_example_reaches_90_percent_and_checkpoints_its_input(mnist_root, tmp_path):
    paxml_main("paxml_mnist.Mnist", tmp_path, mnist_root, EXAMPLES, evaluate=True)
    training = accuracies(tmp_path / "summaries" / "train")
    testing = accuracies(tmp_path / "summaries" / "eval_test_testing")
    print(
        f"\nAccuracy at step 1000: {training[1000]:.1%} in training, {testing[1000]:.1%} on the test digits"
    )
    assert min(training[1000], testing[1000]) >= 0.9
    (saved,) = tmp_path.glob("checkpoints/*1000/train_input/process_0-of-1")
    state = json.loads(saved.read_bytes())
    assert (state["epoch"], state["delivered"]) == (1, 40_000)


def test_the_tutorial_reaches_90_percent(real_data, mnist_root, tmp_path, capsys):
    blocks = code_in(real_data("../tutorials/paxml.txt"))
    logs_from = next(number for number, block in enumerate(blocks) if "tensorflow" in block)
    (tmp_path / "tutorial.py").write_text(EXPERIMENT.format(code="\n\n".join(blocks[:logs_from])))
    paxml_main("tutorial.Experiment", tmp_path / "logs", mnist_root, tmp_path)
    reporting = [block.replace("/tmp/dali_pax_logs", str(tmp_path / "logs")) for block in blocks[logs_from:]]
    run_blocks(reporting, {"os": os})
    accuracy = float(re.search(r"Iteration: 1000, accuracy: (\S+)", capsys.readouterr().out)[1])
    with capsys.disabled():
        print(f"\nThe tutorial's accuracy at step 1000: {accuracy:.1%}")
    assert accuracy >= 0.9
