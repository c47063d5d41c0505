#include "world.hpp"

#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <unordered_set>
#include <vector>

#include "../../autograd/grad.hpp"
#include "../../autograd/ops/creation.hpp"
#include "../../autograd/ops/elementwise.hpp"
#include "../../autograd/ops/indexing.hpp"
#include "../../autograd/tape/node.hpp"
#include "../../tensor/fail.hpp"

namespace reel::distributed {

using namespace detail;

namespace {

using core::fail;

constexpr uint64_t kSeedSpacing = 0x9E3779B97F4A7C15;  // Large, so that no rank gets the seed of the user's next run.

/// A program that starts MPI itself may have asked for return codes, in place of the end of the job.
void check_mpi(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  char reason[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, reason, &length);
  fail("{} failed with code {}: {}", call, code, std::string_view(reason, length));
}

/// What a rank is about to do. Ranks compare these first, since MPI hangs or mixes data up when calls do not match.
class Intent {
 public:
  explicit Intent(std::string_view op) { op.copy(op_, sizeof(op_) - 1); }

  void add(int64_t value) { fingerprint_ = (fingerprint_ ^ static_cast<uint64_t>(value)) * 0x100000001B3; }
  void add(const Tensor& x) {
    add(static_cast<int64_t>(x.dtype()));
    add(x.ndim());
    for (const int64_t size : x.shape()) add(size);
  }

  /// Throws unless all ranks agree. Returns the sum of their weights.
  double agree(const World& world, double weight = 0) {
    weight_ = weight;
    std::vector<Intent> all(world.size(), *this);
    check_mpi(MPI_Allgather(this, sizeof(Intent), MPI_BYTE, all.data(), sizeof(Intent), MPI_BYTE, MPI_COMM_WORLD),
              "MPI_Allgather");
    double total = 0;
    for (int rank = 0; rank < world.size(); ++rank) {
      if (std::string_view(all[rank].op_) != op_) {
        fail("rank {} is at {}, but rank {} at {}. All ranks must make the same calls.", world.rank(), op_, rank,
             all[rank].op_);
      }
      if (all[rank].fingerprint_ != fingerprint_) {
        fail("{}: the shapes, dtypes or options of rank {} differ from those of rank {}", op_, world.rank(), rank);
      }
      total += all[rank].weight_;
    }
    return total;
  }

 private:
  char op_[24] = {};
  uint64_t fingerprint_ = 0xCBF29CE484222325;
  double weight_ = 0;
};

/// Calls `transfer(data, count, type)` on pieces of a contiguous CPU tensor, since MPI counts in an int.
template <class Transfer>
void in_pieces(const Tensor& x, Transfer transfer) {
  constexpr int64_t kPiece = 1 << 27;
  const MPI_Datatype types[] = {MPI_FLOAT, MPI_DOUBLE, MPI_INT32_T, MPI_INT64_T, MPI_UINT8_T, MPI_UINT8_T};
  for (int64_t done = 0; done < x.numel(); done += kPiece) {
    transfer(x.array().data<char>() + done * size_of(x.dtype()), static_cast<int>(std::min(kPiece, x.numel() - done)),
             types[static_cast<int>(x.dtype())]);
  }
}

void sum_in_place(const Tensor& x) {
  in_pieces(x, [](void* data, int count, MPI_Datatype type) {
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, data, count, type, MPI_SUM, MPI_COMM_WORLD), "MPI_Allreduce");
  });
}

void broadcast_in_place(const Tensor& x) {
  in_pieces(x, [](void* data, int count, MPI_Datatype type) {
    check_mpi(MPI_Bcast(data, count, type, 0, MPI_COMM_WORLD), "MPI_Bcast");
  });
}

}  // namespace

World::World() {
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank_), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size_), "MPI_Comm_size");
}

void World::broadcast(nn::Module& model) const {
  StateDict state = model.state_dict();
  Intent intent("broadcast");
  for (const auto& [name, tensor] : state) intent.add(tensor);
  intent.agree(*this);
  for (auto& [name, tensor] : state) broadcast_in_place(tensor = tensor.to(Device::cpu()));
  model.load_state_dict(state);
}

void World::for_each_batch(const data::Dataset& dataset, const data::BatchOptions& options,
                           const std::function<void(const data::Dataset&)>& step) const {
  const int64_t batch_count = data::batches(dataset, options).size(), samples = dataset.size();
  Intent intent("for_each_batch");
  for (const int64_t value : {samples, options.size.value, batch_count}) intent.add(value);
  intent.agree(*this);
  const Tensor order = options.shuffle ? randperm(samples) : arange(samples);
  broadcast_in_place(order);
  const Tensor x_order = order.to(dataset.x.device()), y_order = order.to(dataset.y.device());

  const uint64_t seed = random_state().seed;
  set_random_state({seed + rank_ * kSeedSpacing, random_state().stream});
  for (int64_t batch = 0; batch < batch_count; ++batch) {
    const int64_t first = batch * options.size, count = std::min<int64_t>(options.size, samples - first);
    // Batch norm needs two samples. So where a full batch gives each rank that many, a short one goes to fewer ranks.
    const int64_t ranks = options.size / size_ >= 2 ? std::clamp<int64_t>(count / 2, 1, size_) : size_;
    const auto start_of = [&](int64_t rank) { return first + count * std::min(rank, ranks) / ranks; };
    const int64_t start = start_of(rank_), stop = start_of(rank_ + 1);
    step({index_select(dataset.x, 0, x_order.slice(0, start, stop)),
          index_select(dataset.y, 0, y_order.slice(0, start, stop))});
  }
  // Ranks may have drawn unequally often. All go on from the same stream, which none has used.
  Intent("the end of a pass").agree(*this);
  uint64_t stream = random_state().stream;
  check_mpi(MPI_Allreduce(MPI_IN_PLACE, &stream, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD), "MPI_Allreduce");
  set_random_state({seed, stream});
}

void World::average_gradients(const Tensors& parameters, double weight) const {
  if (!(weight >= 0 && std::isfinite(weight))) {
    fail("average_gradients: the weight must be finite and not negative, got {}", weight);
  }
  const NoGrad guard;
  Intent intent("average_gradients");
  Tensors trained;
  std::vector<int64_t> sizes;
  std::unordered_set<const tape::State*> seen;
  DType dtype = DType::f32;
  int64_t count = 0;
  for (const Tensor& parameter : parameters) {
    if (!parameter.requires_grad() || !seen.insert(&parameter.state()).second) continue;
    intent.add(trained.emplace_back(parameter));
    count += sizes.emplace_back(parameter.numel());
    dtype = core::promote(dtype, parameter.dtype());
  }
  const double total = intent.agree(*this, weight);

  // After the gradients comes, per parameter, the number of ranks that have one.
  count += sizes.emplace_back(std::ssize(trained));
  const Tensor buffer = zeros({count}, {dtype});
  const Tensors parts = buffer.split(sizes);
  for (std::size_t i = 0; i < trained.size(); ++i) {
    const Tensor gradient = trained[i].grad();
    if (!gradient.defined()) continue;
    parts.back()[i].fill_(1);
    if (weight > 0) parts[i].copy_(gradient.flatten()) *= weight / total;
  }
  sum_in_place(buffer);

  const std::vector<bool> has_gradient = parts.back().to_vector<bool>();
  for (std::size_t i = 0; i < trained.size(); ++i) {
    if (!has_gradient[i]) continue;
    Tensor& gradient = trained[i].state().node->grad;
    if (!gradient.defined()) gradient = zeros(trained[i].shape(), {trained[i].dtype(), trained[i].device()});
    gradient.copy_(parts[i].reshape(gradient.shape()));
  }
}

Tensor World::sum(const Tensor& x) const {
  Intent intent("sum");
  intent.add(x);
  intent.agree(*this);
  const Tensor total = x.detach().to(Device::cpu()).to(size_of(x.dtype()) == 1 ? DType::i64 : x.dtype()).clone();
  sum_in_place(total);
  return total.to(x.device());
}

int run(const std::function<void(const World&)>& body) {
  int was_started = 0, has_ended = 0, thread_support = 0;
  check_mpi(MPI_Initialized(&was_started), "MPI_Initialized");
  check_mpi(MPI_Finalized(&has_ended), "MPI_Finalized");
  if (has_ended != 0) fail("distributed::run: MPI has ended, and cannot start again. Call run once.");
  if (was_started == 0)
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &thread_support), "MPI_Init_thread");

  const World world;
  const auto end_job = [&](const char* cause) {
    std::fflush(nullptr);
    std::fprintf(stderr, "rank %d: %s\n", world.rank(), cause);
    // The launcher ends the other ranks. MPI_Abort would too, but its notice can crash Open MPI 4.1's mpirun.
    std::_Exit(1);
  };
  try {
    body(world);
    Intent("the end of run").agree(world);
  } catch (const std::exception& error) {
    end_job(error.what());
  } catch (...) {
    end_job("an exception that is no std::exception");
  }
  if (was_started == 0) check_mpi(MPI_Finalize(), "MPI_Finalize");
  return 0;
}

}  // namespace reel::distributed
