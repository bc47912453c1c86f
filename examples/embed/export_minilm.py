"""Exports MiniLM as a sentence embedder for embed.cpp: `python export_minilm.py minilm.rbt`."""

import sys

import torch
import transformers as hf

import rabbet


class Embedder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> dict[str, torch.Tensor]:
        hidden = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        total = (hidden * mask.unsqueeze(-1)).sum(1)
        return {"embeddings": torch.nn.functional.normalize(total)}


if __name__ == "__main__":
    tokens = torch.zeros(2, 16, dtype=torch.int64)
    sizes = {0: torch.export.Dim("batch", max=32), 1: torch.export.Dim("length", max=128)}
    arguments = tokens, torch.ones_like(tokens)
    rabbet.export(Embedder().eval(), arguments, sys.argv[1], dynamic_shapes=(sizes, sizes))
