#pragma once

// A GPT: embeddings of tokens and positions, pre-norm transformer blocks, and a score for each possible next token.

#include <reel/reel.hpp>
#include <string>
#include <vector>

namespace gpt {

namespace nn = reel::nn;
using reel::Tensor;

struct Size {
  int64_t vocabulary;
  int64_t context = 64;  ///< The most tokens that it sees at once.
  int64_t width = 128;
  int64_t heads = 4;
  int64_t layers = 4;
  double dropout = 0;
};

class Block : public nn::Callable<Block> {
 public:
  explicit Block(const Size& size)
      : attention_norm_(add("attention_norm", nn::LayerNorm(size.width))),
        attention_(add("attention", nn::MultiheadAttention(size.width, size.heads, nn::Layout::batch_first))),
        mlp_(add("mlp", nn::Sequential{nn::LayerNorm(size.width), nn::Linear(size.width, 4 * size.width), nn::GELU(),
                                       nn::Linear(4 * size.width, size.width)})),
        dropout_(add("dropout", nn::Dropout(size.dropout))) {}

  Tensor forward(const Tensor& x) const {
    const Tensor normal = attention_norm_(x);
    const Tensor mixed = dropout_(attention_(normal, normal, normal, {.causal = true})) + x;
    return dropout_(mlp_(mixed)) + mixed;
  }

 private:
  nn::LayerNorm& attention_norm_;
  nn::MultiheadAttention& attention_;
  nn::Sequential& mlp_;
  nn::Dropout& dropout_;
};

class Model : public nn::Callable<Model> {
 public:
  explicit Model(const Size& size)
      : tokens_(add("tokens", nn::Embedding(size.vocabulary, size.width))),
        positions_(add("positions", nn::Embedding(size.context, size.width))),
        stages_(add("stages", nn::Sequential())) {
    for (int64_t i = 0; i < size.layers; ++i) stages_.push_back(Block(size));
    stages_.push_back(nn::LayerNorm(size.width));
    stages_.push_back(nn::Linear(size.width, size.vocabulary));
  }

  /// From tokens of shape (batch, time) to the logits of each one's successor, (batch, time, vocabulary).
  Tensor forward(const Tensor& tokens) const {
    return stages_(tokens_(tokens) + positions_(reel::arange(tokens.size(1), {.device = tokens.device()})));
  }

  /// The mean cross-entropy, in nats per token.
  Tensor loss(const Tensor& tokens, const Tensor& successors) const {
    return nn::cross_entropy(forward(tokens), successors, {.axis = -1});
  }

 private:
  nn::Embedding& tokens_;
  nn::Embedding& positions_;
  nn::Sequential& stages_;
};

}  // namespace gpt
