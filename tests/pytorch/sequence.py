"""Norms, embeddings, attention and recurrent layers. sequence_test.cpp checks them."""

import math

import torch
import torch.nn.functional as F
from fixture import recording
from torch import nn, optim, rand, randint, randn
from torch.nn.utils import rnn


def scrambled(module):
    """Weights of ones and biases of zeros would hide mistakes."""
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.7)
    return module


def given(options):
    return {key: value for key, value in options.items() if value is not None}


def norms(record):
    for shape, eps, affine, bias in (
        ((5,), None, True, True),
        ((2, 3), 0.1, True, False),
        ((3,), None, False, True),
        ((50,), 1e-8, True, True),
    ):
        options = given({"eps": eps, "elementwise_affine": affine})
        for layer in (nn.LayerNorm(shape, bias=bias, **options), nn.RMSNorm(shape, **options)):
            inputs = {"x": 2 * randn(2, *shape) + 1, "shape": shape, "bias": bias, **options}
            record.module(type(layer).__name__, scrambled(layer), lambda x, layer=layer, **_: layer(x), **inputs)


def embeddings(record):
    x = torch.tensor([[0, 3, 3], [1, 4, 0]])
    for padding in (None, 0, -2):
        layer = scrambled(nn.Embedding(5, 3, padding_idx=padding))
        record.module("Embedding", layer, lambda x, layer=layer, **_: layer(x), x=x, padding_idx=padding)
    for batch_first, value in ((True, 0.0), (False, -1.5)):
        record.function(
            "pad_sequence",
            lambda a, b, c, batch_first, value: rnn.pad_sequence([a, b, c], batch_first, value),
            a=randn(2, 2),
            b=randn(3, 2),
            c=randn(1, 2),
            batch_first=batch_first,
            value=value,
        )


def attention(record):
    def attend(q, k, v, mask=None, bias=None, causal=False, scale=None):
        return F.scaled_dot_product_attention(q, k, v, bias if mask is None else mask, is_causal=causal, scale=scale)

    def add(lead=(2, 2), queries=3, keys=4, kv_lead=None, constant=(), **options):
        kv = (*(lead if kv_lead is None else kv_lead), keys)
        q, k, v = randn(*lead, queries, 3), randn(*kv, 3), randn(*kv, 2)
        record.function("attention", attend, constant, q=q, k=k, v=v, **options)

    add()
    add(lead=(), scale=-0.7)
    add(lead=(2,), causal=True)
    add(lead=(1, 2), queries=5, keys=2, causal=True)
    add(lead=(2, 2, 2), kv_lead=(2, 2, 1))
    add(mask=torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]).bool())
    add(mask=torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1]]).bool().view(2, 1, 1, 4))
    add(bias=randn(2, 3, 4))
    add(bias=randn(3, 4).masked_fill(torch.eye(3, 4).bool(), -math.inf), constant=["bias"])


def multihead(record):
    def add(query, key=None, value=None, batch_first=True, has_bias=True, **masks):
        widths = given(
            {"kdim": None if key is None else key.size(-1), "vdim": None if value is None else value.size(-1)}
        )
        widths.setdefault("vdim", widths.get("kdim"))
        layer = scrambled(nn.MultiheadAttention(4, 2, bias=has_bias, batch_first=batch_first, **widths))

        def call(query, key=None, value=None, mask=None, key_mask=None, bias=None, causal=False, **_):
            key = query if key is None else key
            if causal:
                mask = torch.ones(3, 3).tril().bool()
            hidden = bias if mask is None else ~mask
            padding = None if key_mask is None else ~key_mask
            return layer(query, key, key if value is None else value, padding, True, hidden, False)

        inputs = {"query": query, "key": key, "value": value, "batch_first": batch_first, "has_bias": has_bias}
        record.module("MultiheadAttention", layer, call, **inputs, **widths, **masks)

    key_mask = torch.tensor([[True, True, False], [True, True, True]])
    add(randn(2, 3, 4))
    add(randn(3, 2, 4), batch_first=False, causal=True, key_mask=key_mask)
    add(randn(2, 2, 4), randn(2, 3, 4), has_bias=False, mask=(rand(4, 2, 3) < 0.5) | torch.eye(2, 3).bool())
    add(randn(2, 2, 4), randn(3, 2, 4), randn(3, 2, 4), batch_first=False, bias=randn(2, 3))
    add(randn(2, 2, 4), randn(2, 3, 3), randn(2, 3, 2), key_mask=key_mask)
    add(randn(3, 4), batch_first=False, key_mask=key_mask[0])


def recurrent(record, kind):
    def add(shape, state=None, lengths=None, **options):
        layer = getattr(nn, kind)(2, 3, **options)

        def call(x, h=None, c=None, lengths=None, **_):
            if lengths is not None:
                x = rnn.pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False)
            y, last = layer(x, h if c is None else (h, c))
            if lengths is not None:
                y, _ = rnn.pad_packed_sequence(y, layer.batch_first, total_length=shape[layer.batch_first])
            return (y, *last) if kind == "LSTM" else (y, last)

        states = {name: randn(state) for name in ("hc" if kind == "LSTM" else "h") if state}
        record.module(kind, layer, call, x=randn(shape), lengths=lengths, **states, **options)

    add((4, 2, 2))
    add((2, 3, 2), (2, 2, 3), batch_first=True, num_layers=2, bias=False)
    add((3, 2), (2, 3), bidirectional=True)
    add((4, 3, 2), (4, 3, 3), torch.tensor([2, 4, 1]), num_layers=2, bidirectional=True)
    add((3, 5, 2), None, torch.tensor([3, 1, 3]), batch_first=True)

    for batch, stateful, bias in (((2,), True, True), ((2,), False, False), ((), True, True)):
        cell = getattr(nn, kind + "Cell")(2, 3, bias)
        states = {name: randn(*batch, 3) for name in ("hc" if kind == "LSTM" else "h") if stateful}

        def step(x, h=None, c=None, cell=cell, **_):
            return cell(x, h if c is None else (h, c))

        record.module(kind + "Cell", cell, step, x=randn(*batch, 2), bias=bias, **states)


class Block(nn.Module):
    """As in examples/gpt/model.hpp."""

    def __init__(self, width, heads):
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down)

    def forward(self, x):
        normal = self.attention_norm(x)
        future = torch.ones(x.size(1), x.size(1)).triu(1).bool()
        x = x + self.attention(normal, normal, normal, attn_mask=future)[0]
        return x + self.mlp(x)


def training(record):
    def add(name, net, optimizer, logits):
        text = randint(7, (2, 3, 6))

        def step(i):
            optimizer.zero_grad()
            batch = text[i % 2]
            loss = F.cross_entropy(logits(batch[:, :-1]).transpose(1, 2), batch[:, 1:])
            loss.backward()
            optimizer.step()
            return loss

        record.training(name, net, step, text=text)

    net = nn.ModuleDict(
        {"table": nn.Embedding(7, 3), "lstm": nn.LSTM(3, 5, 2, batch_first=True), "out": nn.Linear(5, 7)}
    )
    add("lstm_training", net, optim.Adam(net.parameters(), lr=0.02), lambda x: net.out(net.lstm(net.table(x))[0]))

    stages = nn.Sequential(Block(6, 2), Block(6, 2), nn.LayerNorm(6), nn.Linear(6, 7))
    gpt = nn.ModuleDict({"tokens": nn.Embedding(7, 6), "positions": nn.Embedding(5, 6), "stages": stages})
    # The keys' bias has no gradient but for rounding, which a tiny eps would blow up.
    optimizer = optim.AdamW(gpt.parameters(), lr=0.02, eps=1e-3)
    add("gpt_training", gpt, optimizer, lambda x: stages(gpt.tokens(x) + gpt.positions.weight))


if __name__ == "__main__":
    with recording(__file__) as recorder:
        for group in (norms, embeddings, attention, multihead, training):
            group(recorder)
        recurrent(recorder, "LSTM")
        recurrent(recorder, "GRU")
