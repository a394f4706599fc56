"""Data-parallel training, in which every rank writes a shard of each checkpoint."""

import argparse
import os
import shutil

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

SAVE_EVERY = 4

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--resume")
args = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(0)
network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))
model = nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters())


def state_at(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "step": step}


def train_on_batch(step):
    torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
    points = torch.randn(16, 8)
    nn.functional.mse_loss(model(points), points.sin().sum(1, keepdim=True)).backward()
    optimizer.step()
    optimizer.zero_grad()


state = state_at(0)
if args.resume:
    dcp.load(state, checkpoint_id=args.resume)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )

for step in range(state["step"] + 1, args.steps + 1):
    train_on_batch(step)
    if step % SAVE_EVERY == 0:
        dcp.save(state_at(step), checkpoint_id=f"checkpoints/step-{step}")
        shutil.rmtree(f"checkpoints/step-{step - 2 * SAVE_EVERY}", ignore_errors=True)

if dist.get_rank() == 0:
    os.makedirs("model", exist_ok=True)
    torch.save(network.state_dict(), "model/weights.pt")
dist.barrier()
dist.destroy_process_group()
