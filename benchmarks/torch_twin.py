"""The peer: our networks and the penalty in PyTorch, as a skilled user would write them."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from jax import lax
from torch import fx, nn


def to_torch(kernel):
    """A Flax kernel in PyTorch's layout, channels-last where PyTorch has it."""
    tensor = torch.tensor(np.asarray(kernel))
    tensor = tensor.permute(tensor.ndim - 1, tensor.ndim - 2, *range(tensor.ndim - 2))
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.clone(memory_format=formats.get(tensor.ndim, torch.contiguous_format))


def kernel_penalty(weight, strides, groups=1):
    """Self-convolution for autograd to differentiate; for 1x1, the smaller Gram matrix."""
    outputs, inputs, *sizes = weight.shape
    if math.prod(sizes) == 1 and groups == 1:
        matrix = weight.flatten(1)
        gram = matrix @ matrix.T if outputs <= inputs else matrix.T @ matrix
        return (gram - torch.eye(len(gram), device=weight.device)).square().sum() + outputs - len(gram)
    padding = [(size - 1) // stride * stride for size, stride in zip(sizes, strides, strict=True)]
    images = weight if groups == 1 else weight.unflatten(0, (groups, -1)).transpose(0, 1).flatten(1, 2)
    conv = (F.conv1d, F.conv2d, F.conv3d)[len(sizes) - 1]
    z = conv(images, weight, stride=strides, padding=padding, groups=groups)
    centre = z[(..., *[p // s for p, s in zip(padding, strides, strict=True)])]
    trace = centre.unflatten(1, (groups, -1)).diagonal(dim1=0, dim2=2).sum()
    return z.square().sum() - 2 * trace + outputs


class Builder:
    """Stands in for `ortho_jax.models.network.Builder`, so that each architecture is written once."""

    def __init__(self, layers, variables, epsilon):
        self.layers, self.variables, self.epsilon, self.outputs = layers, variables, epsilon, {}

    def tap(self, name, x):
        self.outputs[name] = x
        return x

    def _weights(self, name):
        return self.variables["params"][name] | self.variables.get("batch_stats", {}).get(name, {})

    def _add(self, name, layer):
        weights = self._weights(name)
        names = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
        for key, value in weights.items():
            tensor = to_torch(value) if key == "kernel" else torch.tensor(np.asarray(value))
            getattr(layer, names.get(key, key)).data = tensor
        if "kernel" not in weights and "scale" not in weights:
            layer.weight.requires_grad_(False)
        self.layers[name] = layer

    def conv(self, x, name, channels, size=1, stride=1, padding="SAME", bias=False):
        if name not in self.layers:
            *sizes, inputs, outputs = self._weights(name)["kernel"].shape
            if isinstance(padding, str):
                pads = lax.padtype_to_pads(tuple(x.shape[2:]), sizes, (stride, stride), padding)
            else:
                pads = [(padding, padding)] * 2
            layer = nn.Conv2d(inputs, outputs, sizes, stride, [low for low, _ in pads], bias=bias)
            layer.uneven = [int(n) for low, high in pads[::-1] for n in (0, high - low)]
            self._add(name, layer)
        layer = self.layers[name]
        return layer(F.pad(x, layer.uneven) if any(layer.uneven) else x)

    def norm(self, x, name, scale=True, gain=1.0):
        if name not in self.layers:
            self._add(name, nn.BatchNorm2d(x.shape[1], self.epsilon))
        return self.layers[name](x)

    def dense(self, x, name, units=None):
        if name not in self.layers:
            self._add(name, nn.Linear(*self._weights(name)["kernel"].shape))
        return self.layers[name](x)

    def relu(self, x, name):
        return self.tap(name, F.relu(x, inplace=True))

    def norm_relu(self, x, prefix, gain=1.0):
        return self.relu(self.norm(x, f"{prefix}bn"), f"{prefix}relu")

    def dropout(self, x, rate):
        return F.dropout(x, rate) if rate else x

    def concat(self, parts, name):
        return self.tap(name, torch.cat(parts, 1))

    def subsample(self, x, stride):
        return x if stride == 1 else x[:, :, ::stride, ::stride]

    def max_pool(self, x, name, padding=0):
        if name == "pool1_pool":  # The one pool that no ReLU precedes, so Keras's zeros matter.
            return F.max_pool2d(F.pad(x, [padding] * 4), 3, 2)
        return F.max_pool2d(x, 3, 2, padding)

    def add(self, x, y, name):
        return self.tap(name, x + y)

    def avg_pool(self, x, size, stride, padding=0):
        return F.avg_pool2d(x, size, stride, padding, count_include_pad=False)

    def global_pool(self, x):
        return x.mean((2, 3))

    def flatten(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def twin(model, variables, size, outputs=lambda named: named["logits"]):
    """`model` with its weights as a plain PyTorch module; `outputs` picks what it returns."""

    class Twin(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict()

        def forward(self, images):
            net = Builder(self.layers, variables, model.norm_epsilon)
            features = net.tap("features", model.body(net, images))
            net.tap("logits", net.dense(features, "predictions"))
            return outputs(net.outputs)

    module = Twin()
    with torch.no_grad():
        module(torch.zeros(2, 3, size, size))  # Creates the layers.
    builder = Builder(module.layers, variables, model.norm_epsilon)
    for name, layer in list(module.layers.items()):  # That pass moved the batch statistics.
        builder._add(name, layer)
    traced = fx.symbolic_trace(module)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced


def model_penalty(module):
    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    return lambda: sum(kernel_penalty(layer.weight, layer.stride) for layer in convolutions)


def orthogonalize(matrix, iterations):
    """Newton-Schulz iterations as Muon's authors run them, but in float32 and with our starting scale."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    for iteration in range(iterations):
        gram = x @ x.T
        if iteration == 0:
            size = gram.norm() + 1e-30
            x, gram = x / size.sqrt(), gram / size
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


def muon_steps(module, inputs, targets, config, prepare):
    """A function that takes the steps from one penalty to the next. `prepare` may compile their parts."""
    section, every = config.optimizer, config.penalty.every
    rate, decay = section.learning_rate, section.weight_decay
    kernels = [weight for weight in module.parameters() if weight.ndim > 2]
    others = [weight for weight in module.parameters() if weight.ndim <= 2]
    adam = torch.optim.Adam(others, rate * section.muon_adam_factor, fused=True)
    traces = [torch.zeros_like(kernel) for kernel in kernels]
    loss = prepare(lambda: F.cross_entropy(module(inputs), targets, label_smoothing=config.label_smoothing))
    penalty, direction_of = prepare(model_penalty(module)), prepare(orthogonalize)

    def steps():
        for step in range(every):
            module.zero_grad()
            loss().backward()
            if step == 0:
                (every * config.penalty.weight * penalty()).backward()
            adam.step()
            with torch.no_grad():
                for kernel, trace in zip(kernels, traces, strict=True):
                    trace.mul_(section.momentum).add_(kernel.grad)
                    update = kernel.grad.add(trace, alpha=section.momentum).permute(0, 2, 3, 1)
                    direction = direction_of(update.flatten(1), section.muon_iterations)
                    gain = math.sqrt(max(1, len(direction) / direction.shape[1]))
                    kernel.mul_(1 - rate * decay)
                    kernel.sub_(direction.reshape(update.shape).permute(0, 3, 1, 2), alpha=rate * gain)

    return steps
