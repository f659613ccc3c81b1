"""Prints the table of docs/performance.md, on the CPU or, where JAX has one, on the GPU."""

import functools
import importlib

import harness
import standalone

OTHERS = [
    "plain50",
    "densenet121",
    "inception_v3",
    "inception_resnet_v2",
    "resnet20",
    "resnet18",
    "resnet50",
    "alexnet",
    "zfnet",
]
# Shape, stride and groups.
KERNELS = [
    ((3, 3, 3, 64, 64), 1, 1),
    ((5, 5, 5, 16, 32), 2, 1),
    ((3, 3, 3, 8), 1, 1),
    ((1, 1, 24, 40), 1, 1),
    ((3, 3, 1, 144), 1, 144),
    ((3, 3, 8, 256), 1, 32),
    ((4, 4, 96, 192), 2, 1),
    ((16, 16, 3, 384), 16, 1),
    ((15, 48, 48), 1, 1),
]


def beside_torch(function, *arguments):
    """Imported late, so that the other rows run without PyTorch in their process."""
    return lambda flags: getattr(importlib.import_module("against_torch"), function)(*arguments, flags)


def kernel_name(shape, stride, groups):
    return (
        "kernel "
        + "x".join(map(str, shape))
        + f", stride {stride}" * (stride > 1)
        + f", {groups} groups" * (groups > 1)
    )


ROWS = {
    "resnet50v2: penalty with gradient": beside_torch("network_penalty", "resnet50v2"),
    "resnet50v2: OCNN step": beside_torch("step", "resnet50v2"),
    "resnet50v2: eight steps of the fast recipe": beside_torch("fast_recipe"),
    **{f"{name}: penalty with gradient": beside_torch("network_penalty", name) for name in OTHERS},
    **{f"{name}: OCNN step": beside_torch("step", name) for name in OTHERS},
    **{kernel_name(*kernel): beside_torch("kernel_penalty", *kernel) for kernel in KERNELS},
    **{
        f"features of {count} images at {size} px": beside_torch("features", count, size)
        for count, size in [(200, 64), (200, 128), (200, 224), (5000, 64)]
    },
    "resnet50v2: peak memory": functools.partial(standalone.memory, "resnet50v2"),
    "resnet20: peak memory": functools.partial(standalone.memory, "resnet20"),
    "resnet50v2: step with and without the penalty": functools.partial(standalone.penalty_overhead, 1),
    "resnet50v2: the same with every=8": functools.partial(standalone.penalty_overhead, 8),
    "resnet50v2: step with and without huge pages": standalone.huge_pages,
    "train.py: an epoch against its bare steps": standalone.epoch,
    "train.py: command to first step": standalone.first_step,
    "train.py: peak memory streaming 500, then 5,000 images": standalone.streaming_memory,
    "import ortho_jax": standalone.import_time,
}


def add_flags(parser):
    parser.add_argument("--data", default="tfds:cifar10", help="CIFAR-10, for the train.py rows")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes a row")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"], help="of the steps")


if __name__ == "__main__":
    harness.main(ROWS, ["work", "ours", "PyTorch eager", "torch.compile", "ratio"], add_flags)
