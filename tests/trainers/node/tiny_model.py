"""Saves an untrained GPT-2 and a tokenizer of bytes, in a folder that stands in for the Hub."""

import sys

from tokenizers.pre_tokenizers import ByteLevel
from transformers import GPT2Config, GPT2LMHeadModel, GPT2Tokenizer, set_seed

set_seed(0)
tokens = ["<|endoftext|>", *sorted(ByteLevel.alphabet())]
vocabulary = {token: number for number, token in enumerate(tokens)}
GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(sys.argv[1])
size = {"vocab_size": len(tokens), "n_positions": 128, "n_embd": 16, "n_layer": 1, "n_head": 2}
GPT2LMHeadModel(GPT2Config(**size, bos_token_id=0, eos_token_id=0)).save_pretrained(sys.argv[1])
