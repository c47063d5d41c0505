#pragma once

// CUDA graphs: the entries of the kernel table, and what the rest of the library must know while one is captured.

#include "context.hpp"

namespace reel::detail::gpu {

void capture(Status (*body)(const void* argument), const void* argument, void** graph);
void launch_graph(void* graph);
void release_graph(void* graph);

/// Whether this thread's kernels go into a graph.
bool capturing();
/// Fails if they do. For a `call` that a graph could not repeat.
void refuse_capture(const char* call);
/// Notes that the graph being captured, if there is one, may report a bad index.
void note_index_check();
/// Hands the graphs that were released back to the driver.
void destroy_released_graphs();

}  // namespace reel::detail::gpu
