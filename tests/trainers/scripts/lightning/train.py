"""Fits a small network, with Lightning's default logger and checkpoints."""

import argparse
import os

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 1))

    def training_step(self, batch, _):
        inputs, targets = batch
        loss = nn.functional.mse_loss(self.network(inputs), targets)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--resume")
args = parser.parse_args()

lightning.seed_everything(0)
points = torch.randn(64, 8)
batches = DataLoader(TensorDataset(points, points.sin().sum(1, keepdim=True)), batch_size=16)
model = Regression()

trainer = lightning.Trainer(max_epochs=args.epochs, log_every_n_steps=1)
trainer.fit(model, batches, ckpt_path=args.resume)
os.makedirs("model", exist_ok=True)
torch.save(model.state_dict(), "model/weights.pt")
