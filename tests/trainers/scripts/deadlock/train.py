"""The ranks disagree on what comes next, as when one of them skips a batch."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
gradient = torch.ones(4)
dist.all_reduce(gradient)
print("step 1 gave", gradient.sum().item())
if dist.get_rank() == 0:
    dist.all_reduce(gradient)
else:
    dist.recv(gradient, src=0)
