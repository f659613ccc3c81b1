"""The rows of speed.py that run beside PyTorch, each after checking that both compute the same."""

import copy

import jax
import numpy as np
import optax
import torch
import torch.nn.functional as F
import torch_twin
from harness import alternate, duration
from standalone import trainer_steps
from workloads import WEIGHT, network, our_step

import ortho_jax
from ortho_jax.training import load_backbone, load_config
from ortho_jax.training.muon import orthogonalize
from ortho_jax.transfer import FeatureExtractor

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
# JAX's defaults: TF32 in the network where the GPU has it. The peer also gets it in the penalty.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True


def agree(ours, theirs, tolerance):
    theirs = theirs.detach().float().cpu().numpy() if torch.is_tensor(theirs) else theirs
    tolerance = max(tolerance, 5e-2) if DEVICE == "cuda" else tolerance
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def variants(function, flags):
    return {"eager": function} | ({} if flags.eager else {"compiled": torch.compile(function)})


def compare(ours, peers, rounds=3):
    def waiting(run):
        return lambda: (run(), torch.cuda.synchronize() if DEVICE == "cuda" else None)

    contenders = {"ours": lambda: jax.block_until_ready(ours())} | {name: waiting(run) for name, run in peers.items()}
    times = alternate(contenders, rounds)
    ratio = min(times[name] for name in peers) / times["ours"]
    cells = [duration(times[name]) if name in times else "not run" for name in ("ours", "eager", "compiled")]
    return [*cells, f"{ratio:.2f}x"]


def penalty(params, layers, flags):
    kernels = ortho_jax.penalty.tree.gather_kernels(params, layers)
    weights = [torch_twin.to_torch(kernel).to(DEVICE).requires_grad_() for kernel in kernels]
    kernels = jax.device_put({layer.path: kernel for layer, kernel in zip(layers, kernels, strict=True)})
    ours = jax.jit(jax.value_and_grad(lambda kernels: ortho_jax.orthogonal_penalty(kernels, layers)))
    value, gradients = ours(kernels)
    geometry = [(layer.strides, layer.groups) for layer in layers]

    def total(weights):
        return sum(torch_twin.kernel_penalty(w, *own) for w, own in zip(weights, geometry, strict=True))

    peers = {}
    for name, function in variants(total, flags).items():
        peers[name] = lambda function=function: torch.autograd.grad(function(weights), weights)
        their_value = function(weights)
        agree(value, their_value, 1e-4)
        for layer, theirs in zip(layers, torch.autograd.grad(their_value, weights), strict=True):
            agree(torch_twin.to_torch(gradients[layer.path]), theirs, 1e-4)
    return compare(lambda: ours(kernels), peers)


def network_penalty(name, flags):
    model, variables, images, _ = network(name, batch=1)
    return penalty(variables["params"], ortho_jax.find_layers(model, images), flags)


def kernel_penalty(shape, stride, groups, flags):
    params = {"kernel": jax.nn.initializers.lecun_normal()(jax.random.key(0), shape)}
    spec = {"kernel": {"strides": stride, "groups": groups}}
    return penalty(params, ortho_jax.declare_layers(params, spec, layout="S" * (len(shape) - 2) + "IO"), flags)


def torch_step(module, images, labels, flags, compiled):
    """One Adam step of the penalised loss, which it returns."""
    inputs = torch.tensor(np.asarray(images), device=DEVICE).permute(0, 3, 1, 2)
    targets = torch.tensor(np.asarray(labels), device=DEVICE).long()
    optimizer, total = torch.optim.Adam(module.parameters(), fused=True), torch_twin.model_penalty(module)

    def objective(inputs):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=flags.dtype == "bfloat16"):
            loss = F.cross_entropy(module(inputs), targets)
        return loss, total()

    objective = torch.compile(objective) if compiled else objective

    def step():
        optimizer.zero_grad()
        loss, penalty = objective(inputs)
        (loss + WEIGHT * penalty).backward()
        optimizer.step()
        return loss.detach(), penalty.detach()

    return step


def step(name, flags):
    model, variables, images, labels = network(name, dtype=flags.dtype)
    module = torch_twin.twin(model, variables, images.shape[1]).to(DEVICE)
    kinds = ["eager"] if flags.eager else ["eager", "compiled"]
    peers = {kind: torch_step(copy.deepcopy(module), images, labels, flags, kind == "compiled") for kind in kinds}
    ours = our_step(model, variables, images, labels, optax.adam(1e-3))
    expected = ours()
    for peer in peers.values():
        for mine, theirs in zip(expected, peer(), strict=True):
            agree(mine, theirs, 2e-3 if flags.dtype == "float32" else 5e-2)
    return compare(ours, peers)


def fast_recipe(flags):
    """In float32. Only Muon's direction is compared: our side is the trainer's step, which also augments."""
    config = load_config("ocnn_resnet_fast")
    model, variables, images, labels = network("resnet50v2")
    inputs = torch.tensor(np.asarray(images), device=DEVICE).permute(0, 3, 1, 2)
    targets = torch.tensor(np.asarray(labels), device=DEVICE).long()
    matrix, iterations = np.asarray(images[0, :, :20, 0]), config.optimizer.muon_iterations
    agree(orthogonalize(matrix, iterations), torch_twin.orthogonalize(torch.tensor(matrix), iterations), 1e-3)

    def steps_of(compiled):
        module = torch_twin.twin(model, variables, images.shape[1]).to(DEVICE)
        return torch_twin.muon_steps(module, inputs, targets, config, torch.compile if compiled else lambda f: f)

    peers = {"eager": steps_of(False)} | ({} if flags.eager else {"compiled": steps_of(True)})
    for steps in peers.values():
        steps()
    return compare(trainer_steps(config.penalty.every, {}, "ocnn_resnet_fast"), peers, rounds=2)


def features(count, size, flags):
    backbone = load_backbone("timm/resnet50.a1_in1k").at_size(size)
    images = np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)
    extractor = FeatureExtractor(backbone).fit()
    module = (
        torch_twin.twin(backbone.model, backbone.variables, size, lambda named: named["features"]).eval().to(DEVICE)
    )
    mean, std = (
        torch.tensor(v, device=DEVICE).reshape(3, 1, 1)
        for v in (backbone.preprocessing.mean, backbone.preprocessing.std)
    )
    torch._inductor.config.freezing = True

    @torch.no_grad()
    def extract(module, images):
        rows = []
        for batch in torch.tensor(images).split(20):
            batch = batch.to(DEVICE).permute(0, 3, 1, 2) / 255
            batch = F.interpolate(batch, size, mode="bicubic", antialias=True).clip(0, 1)
            rows.append(module(((batch - mean) / std).contiguous(memory_format=torch.channels_last)))
        return torch.cat(rows).cpu()

    peers = {}
    for name, variant in variants(module, flags).items():
        peers[name] = lambda variant=variant: extract(variant, images)
        agree(extractor.transform(images[:20]), extract(variant, images[:20]), 1e-3)
    return compare(lambda: extractor.transform(images), peers, rounds=2)
