#pragma once

// Kernels with mistakes in them, which the emulation must notice.

namespace test::planted {

bool has_address_sanitizer();

/// One thread hands a number to its block. Returns how many threads got another, over several launches.
int wrong_broadcasts(int writer, bool with_barrier);
void wait_in_a_branch();
/// Loads 16 bytes from this element of a float array.
void read_pack_at(int index);
/// Writes to an array of 10 elements.
void write_at(int index, bool in_shared_memory);
bool accepts_launch(int grid_y, int threads, int shared_bytes);

}  // namespace test::planted
