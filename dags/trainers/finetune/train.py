"""Fine-tunes a causal language model on the lines of a text file. It knows nothing of Airflow."""

from dataclasses import dataclass
from pathlib import Path

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class Sources:
    model_name: str
    train_file: str


sources, args = HfArgumentParser([Sources, TrainingArguments]).parse_args_into_dataclasses()
set_seed(args.seed)
model = AutoModelForCausalLM.from_pretrained(sources.model_name)
tokenizer = AutoTokenizer.from_pretrained(sources.model_name)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

lines = Path(sources.train_file).read_text(encoding="utf-8").splitlines()
examples = [tokenizer(line, truncation=True, max_length=128) for line in lines if line.strip()]
held_out = max(len(examples) // 10, 1)

trainer = Trainer(
    model=model,
    args=args,
    train_dataset=examples[held_out:],
    eval_dataset=examples[:held_out],
    processing_class=tokenizer,
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
)
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
trainer.save_model()
