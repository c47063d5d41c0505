"""The jobs of jobs.cpp under jax.jit. For each job named on the command line, or all, it prints one line of JSON."""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Tree = Any
Call = Callable[[], Tree]


def wave(shape: tuple[int, ...], seed: int) -> Tree:
    i = np.arange(math.prod(shape), dtype=np.float64)
    return jnp.asarray(np.sin(i * i * 0.37 + seed).reshape(shape).astype(np.float32))


def waves(shapes: list[tuple[int, ...]]) -> list[Tree]:
    return [wave(shape, 100 + i) / math.sqrt(shape[-1]) for i, shape in enumerate(shapes)]


def mlp_weights(sizes: list[int]) -> list[Tree]:
    return waves([shape for a, b in pairwise(sizes) for shape in ((b, a), (b,))])


def mlp(weights: list[Tree], x: Tree, activation: Callable[[Tree], Tree]) -> Tree:
    for i in range(0, len(weights), 2):
        x = (activation(x) if i > 0 else x) @ weights[i].T + weights[i + 1]
    return x


def jitted(f: Callable[..., Tree], *args: Tree) -> Call:
    return partial(jax.jit(f), *args)


def adam_steps(loss_of: Callable[..., Tree], weights: list[Tree], *data: Tree) -> Call:
    def step(state: Tree, *batch: Tree) -> Tree:
        now, first, second, count = state
        loss, gradients = jax.value_and_grad(loss_of)(now, *batch)
        count = count + 1
        first = [0.9 * m + 0.1 * g for m, g in zip(first, gradients, strict=True)]
        second = [0.999 * v + 0.001 * g * g for v, g in zip(second, gradients, strict=True)]
        rate, correction = 1e-3 / (1 - 0.9**count), 1 / jnp.sqrt(1 - 0.999**count)
        now = [w - rate * m / (jnp.sqrt(v) * correction + 1e-8) for w, m, v in zip(now, first, second, strict=True)]
        return (now, first, second, count), loss

    compiled = jax.jit(step, donate_argnums=0)
    state = (weights, [jnp.zeros_like(w) for w in weights], [jnp.zeros_like(w) for w in weights], jnp.float32(0))

    def call() -> Tree:
        nonlocal state
        state, loss = compiled(state, *data)
        return loss

    return call


def simulation(force: Callable[..., Tree], start: Callable[..., Tree], steps: int, *given: float) -> Call:
    def end(a: Tree, b: Tree) -> Tree:
        def step(state: Tree, _: None) -> Tree:
            v = state[1] - 0.01 * force(a, b, *state)
            return (state[0] + 0.01 * v, v), None

        return jax.lax.scan(step, (start(a, b), jnp.float64(0)), None, length=steps)[0][0]

    return jitted(jax.grad(end, (0, 1)), *map(jnp.float64, given))


def hessian(size: int) -> Call:
    return jitted(
        jax.hessian(lambda x: jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)), wave((size,), 1)
    )


def jacobian(sizes: list[int]) -> Call:
    return jitted(jax.jacrev(partial(mlp, activation=jnp.tanh), 1), mlp_weights(sizes), wave((sizes[0],), 1))


def per_sample(sizes: list[int], batch: int) -> Call:
    each = jax.vmap(jax.grad(lambda w, x, y: -jax.nn.log_softmax(mlp(w, x, jax.nn.relu))[y]), (None, 0, 0))
    return jitted(each, mlp_weights(sizes), wave((batch, sizes[0]), 1), jnp.arange(batch) % sizes[-1])


def formula(shape: tuple[int, ...]) -> Call:
    def total(x: Tree) -> Tree:
        return jnp.sum(0.5 * x * (1 + jnp.tanh(0.7978845608 * (x + 0.044715 * x * x * x))))

    return jitted(jax.value_and_grad(total), wave(shape, 1))


def pinn(sizes: list[int], count: int) -> Call:
    def loss(weights: list[Tree], points: Tree) -> Tree:
        def u(p: Tree) -> Tree:
            return mlp(weights, p, jnp.tanh)[:, 0]

        slopes = jax.grad(lambda p: u(p).sum())
        u_x, u_t = slopes(points).T
        u_xx = jax.grad(lambda p: slopes(p)[:, 0].sum())(points)[:, 0]
        return jnp.mean((u_t + u(points) * u_x - 0.01 * u_xx) ** 2)

    return adam_steps(loss, mlp_weights(sizes), wave((count, 2), 1))


def curve_fit(count: int) -> Call:
    f = jax.value_and_grad(lambda p, t, y: jnp.mean((p[0] * jnp.exp(-p[1] * t) * jnp.cos(p[2] * t + p[3]) - y) ** 2))
    return jitted(f, jnp.array([1.5, 0.3, 2.0, 0.5]), jnp.linspace(0, 10, count), wave((count,), 1))


def regression(sizes: list[int], batch: int) -> Call:
    data = wave((batch, sizes[0]), 1), wave((batch, sizes[-1]), 2)
    return adam_steps(lambda w, x, y: jnp.mean((mlp(w, x, jax.nn.relu) - y) ** 2), mlp_weights(sizes), *data)


def classification(sizes: list[int], batch: int) -> Call:
    def loss(weights: list[Tree], x: Tree, y: Tree) -> Tree:
        return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(mlp(weights, x, jax.nn.relu)), y[:, None], 1))

    return adam_steps(loss, mlp_weights(sizes), wave((batch, sizes[0]), 1), jnp.arange(batch) % sizes[-1])


def lstm(inputs: int, width: int, steps: int, batch: int) -> Call:
    def loss(w: list[Tree], x: Tree, y: Tree) -> Tree:
        def step(state: Tree, projected: Tree) -> Tree:
            i, f, g, o = jnp.split(projected + state[0] @ w[1].T + w[3], 4, -1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
            return (hidden, cell), hidden

        start = jnp.zeros((batch, width))
        return jnp.mean((jax.lax.scan(step, (start, start), x @ w[0].T + w[2])[1] - y) ** 2)

    weights = waves([(4 * width, inputs), (4 * width, width), (4 * width,), (4 * width,)])
    return adam_steps(loss, weights, wave((steps, batch, inputs), 1), wave((steps, batch, width), 2))


def policy(sizes: list[int]) -> Call:
    return jitted(partial(mlp, activation=jnp.tanh), mlp_weights(sizes), wave((sizes[0],), 1))


IN_F64 = ("spring", "pendulum")
JOBS: dict[str, Callable[[], Call]] = {
    "spring": lambda: simulation(lambda k, c, x, v: k * x + c * v, lambda k, c: jnp.float64(1), 1000, 2.0, 0.3),
    "pendulum": lambda: simulation(lambda g, _, x, v: g * jnp.sin(x) + 0.1 * v, lambda _, x: x, 300, 9.8, 1.0),
    "hessian": lambda: hessian(100),
    "hessian-300": lambda: hessian(300),
    "jacobian": lambda: jacobian([64, 128, 64]),
    "jacobian-deep": lambda: jacobian([20, 50, 50, 30]),
    "per-sample": lambda: per_sample([64, 64, 10], 32),
    "per-sample-deep": lambda: per_sample([30, 48, 24, 5], 100),
    "formula": lambda: formula((1000, 1000)),
    "formula-small": lambda: formula((123, 321)),
    "pinn": lambda: pinn([2, 20, 20, 20, 1], 256),
    "pinn-wide": lambda: pinn([2, 50, 50, 1], 1000),
    "curve-fit": lambda: curve_fit(100000),
    "curve-fit-small": lambda: curve_fit(3000),
    "critic": lambda: regression([4, 64, 64, 1], 100),
    "critic-wide": lambda: regression([17, 256, 256, 1], 256),
    "tiny": lambda: regression([2, 16, 16, 2], 32),
    "tiny-odd": lambda: regression([3, 10, 1], 20),
    "lstm": lambda: lstm(32, 64, 50, 16),
    "lstm-narrow": lambda: lstm(5, 24, 30, 8),
    "policy": lambda: policy([16, 64, 64, 4]),
    "policy-wide": lambda: policy([48, 128, 128, 12]),
    "mlp-digits": lambda: classification([64, 64, 10], 32),
    "mlp-mnist": lambda: classification([784, 128, 10], 64),
    "mlp-wide": lambda: classification([784, 512, 512, 10], 256),
}


def microseconds(calls: int, call: Call) -> float:
    """It waits only after the last call, so that JAX may overlap its dispatch with its work."""
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) * 1e6


def main() -> None:
    for name in sys.argv[1:] or JOBS:
        jax.config.update("jax_enable_x64", name in IN_F64)
        call = JOBS[name]()
        first_calls = microseconds(4, call)
        microseconds(5, call)
        check = sum(float(np.abs(np.asarray(leaf, np.float64)).sum()) for leaf in jax.tree_util.tree_leaves(call()))
        calls = int(1e5 / (microseconds(8, call) / 8)) + 1
        best = min(microseconds(calls, call) for _ in range(5)) / calls
        print(json.dumps({"job": name, "check": check, "first_calls": first_calls, "compiled": best}), flush=True)


if __name__ == "__main__":
    main()
