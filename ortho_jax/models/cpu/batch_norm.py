"""Batch norm with a closed-form derivative, which keeps fewer arrays than autodiff does."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from ortho_jax.models.cpu.fusion import materialize

Array = jax.Array


class BatchNorm(nn.BatchNorm):
    """`nn.BatchNorm` over the last axis, with the same variables and results."""

    @nn.compact
    def __call__(self, x: Array) -> Array:  # type: ignore[override]
        shape = x.shape[-1:]
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        variance = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        scale = self.param("scale", self.scale_init, shape, jnp.float32) if self.use_scale else jnp.ones(shape)
        bias = self.param("bias", self.bias_init, shape, jnp.float32)
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        scale, bias = scale.astype(wide.dtype), bias.astype(wide.dtype)
        if self.use_running_average:
            return _apply(wide, scale, bias, mean.value, variance.value, self.epsilon).astype(x.dtype)
        y, *statistics = _normalize(wide, scale, bias, self.epsilon, self.axis_name)
        for running, batch in zip((mean, variance), statistics, strict=True):
            running.value = self.momentum * running.value + (1 - self.momentum) * batch
        return y.astype(x.dtype)


def _per_channel(vector: Array, x: Array) -> Array:
    return lax.expand_dims(materialize(vector), range(x.ndim - 1))


def _means(first: Array, second: Array, axis_name: str | None) -> tuple[Array, Array]:
    axes = tuple(range(first.ndim - 1))
    means = first.mean(axes), second.mean(axes)
    return means if axis_name is None else lax.pmean(means, axis_name)


@functools.partial(jax.jit, static_argnums=5)
def _apply(x: Array, scale: Array, bias: Array, mean: Array, variance: Array, epsilon: float) -> Array:
    gain = scale * lax.rsqrt(variance + epsilon)
    return x * _per_channel(gain, x) + _per_channel(bias - mean * gain, x)


@functools.partial(jax.jit, static_argnums=(3, 4))
@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4))
def _normalize(x: Array, scale: Array, bias: Array, epsilon: float, axis_name: str | None) -> tuple[Array, ...]:
    mean, mean_square = _means(x, x * x, axis_name)
    variance = jnp.maximum(mean_square - mean * mean, 0)  # Rounding can go below 0 on constant maps.
    return _apply(x, scale, bias, mean, variance, epsilon), mean, variance


@_normalize.__wrapped__.defjvp  # type: ignore[attr-defined]
def _normalize_jvp(epsilon: float, axis_name: str | None, primals: Any, tangents: Any) -> Any:
    (x, scale, _), (dx, dscale, dbias) = primals, tangents
    y, mean, variance = _normalize(*primals, epsilon, axis_name)
    dx = materialize(dx)
    dmean, dproduct = _means(dx, x * dx, axis_name)
    dvariance = 2 * (dproduct - mean * dmean)
    inverse = lax.rsqrt(variance + epsilon)
    gain = scale * inverse
    dgain = dscale * inverse - 0.5 * gain * inverse**2 * dvariance
    doffset = dbias - dgain * mean - gain * dmean
    dy = dx * _per_channel(gain, x) + x * _per_channel(dgain, x) + _per_channel(doffset, x)
    return (y, mean, variance), (dy, dmean, dvariance)
