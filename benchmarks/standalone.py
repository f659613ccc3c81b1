"""The rows of speed.py that time whole processes or weigh their memory."""

import copy
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import alternate, duration
from PIL import Image


def python(program, **environment):
    options = {"cwd": Path(__file__).parent, "env": os.environ | environment, "stdout": subprocess.PIPE}
    return json.loads(subprocess.run([sys.executable, "-c", program], check=True, **options).stdout.splitlines()[-1])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def import_time(flags):
    program = "import jax, flax.linen, time; t = time.perf_counter()"
    program += "; from ortho_jax import find_layers, orthogonal_penalty"
    seconds = statistics.median(python(f"{program}; print(time.perf_counter() - t)") for _ in range(3))
    return [duration(seconds), "", "", ""]


def trainer_steps(count, changes, config_name="ocnn_resnet"):
    """A function that takes `count` steps of a config's trainer, compiled already, on random images."""
    import jax

    from ortho_jax import data
    from ortho_jax.training import feeding, load_config
    from ortho_jax.training.trainer import Trainer

    with tempfile.TemporaryDirectory() as folder:
        images = np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8)
        np.savez(f"{folder}/noise.npz", images=images, labels=np.arange(len(images)) % 10)
        noise = data.read(f"{folder}/noise.npz")
    config = load_config(config_name, changes)
    trainer = Trainer(config, noise, feeding.partition(noise, config.data))
    batch = next(trainer.feed(np.arange(config.batch_size)[None]))
    state = trainer.train_step(trainer.devices.replicate(trainer.initial_state()), batch)

    def steps():
        nonlocal state
        for _ in range(count):
            state = trainer.train_step(state, batch)
        jax.block_until_ready(state)

    return steps


def penalty_overhead(every, flags):
    arms = {"plain": {"penalty.weight": 0.0}, "penalised": {"penalty.every": every}}
    times = alternate({arm: trainer_steps(8, own | {"model.dtype": flags.dtype}) for arm, own in arms.items()}, 5)
    plain, penalised = times["plain"] / 8, times["penalised"] / 8
    return [f"{duration(penalised)} against {duration(plain)}", "", "", f"+{penalised / plain - 1:.0%}"]


def huge_pages(flags):
    program = "import standalone as s; steps = s.trainer_steps(4, {'penalty.weight': 0.0}); steps()"
    program += "; print(s.alternate({0: steps})[0] / 4)"
    times = [python(program, GLIBC_TUNABLES=f"glibc.malloc.hugetlb={setting}") for setting in (0, 1, 0, 1)]
    off, on = statistics.mean(times[::2]), statistics.mean(times[1::2])
    return [f"{duration(on)} against {duration(off)}", "", "", f"{off / on:.2f}x"]


def weigh_steps(side, name):
    """Peak memory of three steps. The peer is not charged for JAX, which builds its weights."""
    import argparse

    import jax
    import optax
    from workloads import network, our_step

    model, variables, images, labels = network(name)
    if side == "ours":
        before, step = 0, our_step(model, variables, images, labels, optax.adam(1e-3))
    else:
        jax.block_until_ready(variables)
        before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
        import against_torch

        module = against_torch.torch_twin.twin(model, variables, images.shape[1])
        step = against_torch.torch_step(module, images, labels, argparse.Namespace(dtype="float32"), compiled=False)
    for _ in range(3):
        float(step()[0])
    print(peak_megabytes() - before)


def memory(name, flags):
    with tempfile.TemporaryDirectory() as cache:
        cold, warm, theirs = (
            python(f"import standalone; standalone.weigh_steps({side!r}, {name!r})", JAX_COMPILATION_CACHE_DIR=cache)
            for side in ("ours", "ours", "torch")
        )
    return [
        f"{cold:.0f} MB cold, {warm:.0f} MB warm",
        f"{theirs:.0f} MB",
        "not run",
        f"{theirs / cold:.2f}x, {theirs / warm:.2f}x",
    ]


def watch_training(arguments, whole_epoch):
    """Runs the train command in this process. Prints the time of its first step or, with
    `whole_epoch`, the seconds from then to ten steps into the next epoch, and those of as many bare steps."""
    from ortho_jax.cli import main, process

    process.configure()
    import jax

    from ortho_jax.training import loop

    train_epoch, ends, in_steps = loop._train_epoch, [], []

    def leave(result):
        print(json.dumps(result), flush=True)
        os._exit(0)

    def watched(trainer, state, batches, bar):
        train_step = trainer.train_step

        def timed_step(state, batch):
            jax.block_until_ready(batch)
            start = time.time()
            state = jax.block_until_ready(train_step(state, batch))
            ends.append(time.time())
            in_steps.append(ends[-1] - start)
            if not whole_epoch:
                leave(ends[0])
            if len(ends) == len(batches) + 10:
                # The checkpoint is saved during these ten, so they do not count as bare.
                leave([ends[-1] - ends[0], statistics.mean(in_steps[1:-10]) * (len(ends) - 1)])
            return state

        timed = copy.copy(trainer)
        timed.train_step = timed_step
        return train_epoch(timed, state, batches, bar)

    loop._train_epoch = watched
    sys.exit(main(["train", *arguments]))


def run_training(flags, whole_epoch, cache):
    with tempfile.TemporaryDirectory() as workdir:
        arguments = ["--config=ocnn_resnet", f"--config.data.source={flags.data}", f"--workdir={workdir}"]
        program = f"import standalone; standalone.watch_training({arguments!r}, {whole_epoch})"
        return python(program, JAX_COMPILATION_CACHE_DIR=cache, GLIBC_TUNABLES="glibc.malloc.hugetlb=1")


def first_step(flags):
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            start = time.time()
            seconds.append(run_training(flags, False, cache) - start)
    cold, warm = seconds
    return [f"{duration(cold)} cold, {duration(warm)} warm", "", "", ""]


def epoch(flags):
    with tempfile.TemporaryDirectory() as cache:
        whole, steps = run_training(flags, True, cache)
    return [
        f"{duration(whole)} against {duration(steps)}",
        "",
        "",
        f"+{whole / steps - 1:.1%}",
    ]


def streaming_memory(flags):
    """Trains on image files: a set just past what is held in memory, and ten times as many."""
    peaks, rng = [], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for count in (500, 5000):
            for index in range(count):
                path = Path(folder, str(count), "ab"[index % 2], f"{index}.jpg")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((448, 448)).save(path)
            fields = {"data.source": f"{folder}/{count}", "data.image_size": 224, "model.name": "alexnet"}
            fields |= {"model.width": 0.05, "num_epochs": 1, "batch_size": 32}
            call = f"t.train(t.load_config('ocnn_resnet20', {fields!r}), {f'{folder}/run{count}'!r})"
            peaks.append(
                python(f"import ortho_jax.training as t, standalone; {call}; print(standalone.peak_megabytes())")
            )
    return [f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB", "", "", ""]
