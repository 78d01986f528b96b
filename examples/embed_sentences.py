"""Embed sentences with MiniLM, compiled once for any batch size and length.

It needs flowir[torch] and transformers, and downloads the model (90 MB) from Hugging Face.
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import flowir

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_LENGTH = 256
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The central bank raised interest rates.",
    "The kitten is taking a nap.",
    "Loans have become more expensive.",
]


class Embedder(torch.nn.Module):
    """The mean of the tokens' states, at unit length."""

    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(MODEL)

    def forward(self, ids, mask):
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).float()
        return torch.nn.functional.normalize((states * weights).sum(1) / weights.sum(1))


def compile_embedder(model):
    example = torch.ones(2, 16, dtype=torch.int64)
    dims = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=MAX_LENGTH)}
    return flowir.compile(flowir.from_torch(model, (example, example), (dims, dims)))


def embed(executable, sentences):
    tokenizer = AutoTokenizer.from_pretrained(MODEL, model_max_length=MAX_LENGTH)
    tokens = tokenizer(sentences, padding=True, truncation=True, return_tensors="np")
    return executable(tokens["input_ids"], tokens["attention_mask"])


if __name__ == "__main__":
    sentences = sys.argv[1:] or SENTENCES
    vectors = embed(compile_embedder(Embedder().eval()), sentences)
    for sentence, similarities in zip(sentences, vectors @ vectors.T, strict=True):
        print(*(f"{similarity:5.2f}" for similarity in similarities), sentence)
