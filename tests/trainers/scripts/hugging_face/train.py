"""Trains a tiny GPT-2 on the bytes of a text file."""

from dataclasses import dataclass
from pathlib import Path

from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

LENGTH = 16


@dataclass
class Data:
    train_file: str


data, args = HfArgumentParser([Data, TrainingArguments]).parse_args_into_dataclasses()
set_seed(args.seed)
text = Path(data.train_file).read_bytes()
blocks = [list(text[at : at + LENGTH]) for at in range(0, len(text) - LENGTH, LENGTH)]
examples = [{"input_ids": block, "labels": block} for block in blocks]
size = {"vocab_size": 256, "n_positions": LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
model = GPT2LMHeadModel(GPT2Config(**size, bos_token_id=0, eos_token_id=0))

trainer = Trainer(model=model, args=args, train_dataset=examples)
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
trainer.save_model()
