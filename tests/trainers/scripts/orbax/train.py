"""Fits a linear model with JAX, and saves it in the background with Orbax."""

import argparse
import os

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
args = parser.parse_args()


@jax.jit
def update(params, step):
    points = jax.random.normal(jax.random.key(step), (16, 8))
    slope = jax.grad(lambda w: jnp.mean((points @ w - jnp.sin(points).sum(1)) ** 2))
    return {"w": params["w"] - 0.01 * slope(params["w"])}


params = {"w": jnp.zeros(8)}
options = ocp.CheckpointManagerOptions(save_interval_steps=4, max_to_keep=2)
with ocp.CheckpointManager(os.path.abspath("checkpoints"), options=options) as manager:
    if done := manager.latest_step() or 0:
        params = manager.restore(done, args=ocp.args.StandardRestore(params))
    for step in range(done + 1, args.steps + 1):
        params = update(params, step)
        manager.save(step, args=ocp.args.StandardSave(params))

os.makedirs("model", exist_ok=True)
jnp.save("model/weights.npy", params["w"])
