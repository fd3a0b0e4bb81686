"""Trains a small network on global JAX arrays that span all devices of all processes, fed by raydali.

python examples/train_jax.py          # one process for all GPUs, or two with two CPU devices each
python examples/train_jax.py --coordinator host0:1234 --processes 4 --process-id 0   # on each host
"""

import itertools
import multiprocessing.connection
import socket

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries import optimizers
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from train_data import OUTPUTS, learning_rate, loading_options, open_task, option_parser, summary

from raydali.integrations.jax import DistributedIterator


def make_weights(task, seed):
    rng = np.random.default_rng(seed)
    kernels = [(3, 3, narrow, wide) for narrow, wide in itertools.pairwise(task.widths)]
    weights = []
    for shape in [*kernels, (task.features, task.classes)]:
        weight = rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        weights.append((weight.astype(np.float32), np.zeros(shape[-1], np.float32)))
    return weights


def predict(weights, images):
    *convolutions, (matrix, offset) = weights
    for kernel, bias in convolutions:
        images = jax.lax.conv_general_dilated(
            images, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        images = jax.nn.relu(images + bias)
    return images.reshape(len(images), -1) @ matrix + offset


def loss_of(weights, batch):
    scores = jax.nn.log_softmax(predict(weights, batch["images"]))
    return -jnp.take_along_axis(scores, batch["labels"][:, None], 1).mean()


@jax.jit
def train_step(state, batch, step, rate):
    _, update, weights_of = optimizers.adam(rate)
    loss, gradients = jax.value_and_grad(loss_of)(weights_of(state), batch)
    return update(step, gradients, state), loss


@jax.jit
def count_right(state, batch):
    weights = optimizers.adam(0.0).params_fn(state)
    right = predict(weights, batch["images"]).argmax(1) == batch["labels"]
    return jnp.stack([(right & batch["valid"]).sum(), batch["valid"].sum()])


def train(args, saved=None):
    """Trains, and after each epoch yields its figures and all that is needed to resume."""
    mesh = Mesh(np.array(jax.devices()), ["data"])
    options = {"sharding": NamedSharding(mesh, PartitionSpec("data")), **loading_options(args)}
    with (
        open_task(args, layout="HWC") as task,
        DistributedIterator(task.training, OUTPUTS, **options) as batches,
        DistributedIterator(task.validation, OUTPUTS, sample_info=True, **options) as held_out,
    ):
        state, step = optimizers.adam(0.0).init_fn(make_weights(task, args.seed)), 0
        if saved is not None:
            state, step = jax.tree.unflatten(jax.tree.structure(state), saved["state"]), saved["step"]
            batches.load_state_dict(saved["batches"])
        for epoch in range(batches.epoch, args.epochs):
            for batch in batches:
                state, loss = train_step(state, batch, step, learning_rate(step, args.epochs * len(batches)))
                step += 1
                # With few cores, XLA can deadlock on a long queue of steps.
                if jax.default_backend() == "cpu":
                    loss.block_until_ready()
            right, samples = sum(np.asarray(count_right(state, batch)) for batch in held_out).tolist()
            figures = {"epoch": epoch, "loss": float(loss), "accuracy": right / samples, "samples": samples}
            leaves = jax.device_get(jax.tree.leaves(state))
            yield figures, {"state": leaves, "step": step, "batches": batches.state_dict()}
        if jax.process_index() == 0:
            print(summary(batches))


def join(coordinator, processes, process_id):
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )


def free_address(host):
    with socket.create_server((host, 0)) as server:
        return f"{host}:{server.getsockname()[1]}"


def train_and_print(args):
    for figures, _ in train(args):
        if jax.process_index() == 0:
            line = "epoch {epoch}: loss {loss:.3f}, accuracy {accuracy:.2%} of {samples} samples"
            print(line.format(**figures), f"on {jax.device_count()} devices", flush=True)


def run_process(args, coordinator, processes, process_id):
    jax.config.update("jax_num_cpu_devices", 2)
    join(coordinator, processes, process_id)
    train_and_print(args)
    jax.distributed.shutdown()


def run_two_processes(args):
    coordinator, context = free_address("127.0.0.1"), multiprocessing.get_context("spawn")
    running = [
        context.Process(target=run_process, args=(args, coordinator, 2, n), daemon=True) for n in (0, 1)
    ]
    for process in running:
        process.start()
    while running:
        ended = multiprocessing.connection.wait([process.sentinel for process in running])
        for process in [process for process in running if process.sentinel in ended]:
            process.join()
            running.remove(process)
            if process.exitcode:
                for other in running:
                    other.kill()  # It would wait minutes for its peer, and JAX catches SIGTERM.
                raise SystemExit(f"A training process ended with status {process.exitcode}.")


def main():
    parser = option_parser(__doc__)
    parser.add_argument("--coordinator", help="the address of process 0, as host:port")
    parser.add_argument("--processes", type=int, help="how many there are, over all hosts")
    parser.add_argument("--process-id", type=int)
    args = parser.parse_args()
    place = args.coordinator, args.processes, args.process_id
    if None not in place:
        run_process(args, *place)
    elif place != (None, None, None):
        parser.error("--coordinator, --processes and --process-id go together")
    elif jax.default_backend() != "cpu":
        train_and_print(args)
    else:
        run_two_processes(args)


if __name__ == "__main__":
    main()
