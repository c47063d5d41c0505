#pragma once

// The layers of recurrent models and transformers. docs/sequence-layers.md describes them.

#include "attention.hpp"
#include "dropout.hpp"
#include "embedding.hpp"
#include "multihead.hpp"
#include "norms.hpp"
#include "recurrent.hpp"
