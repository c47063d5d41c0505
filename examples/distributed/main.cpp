// Trains a classifier on several processes:  mpirun -np 2 build/examples/distributed/distributed examples/data/digits

#include <iostream>
#include <reel/distributed.hpp>

using namespace reel;

int main(int argc, char** argv) {
  return distributed::run([&](const distributed::World& world) {
    if (argc != 2) throw Error("give one argument: a folder of MNIST files, such as examples/data/digits");
    const data::Splits splits = data::load_mnist(argv[1]);
    const int64_t pixels = splits.train.x.flatten(1).size(1), classes = splits.train.y.max().item<int64_t>() + 1;

    nn::Sequential net{nn::Flatten(), nn::Linear(pixels, 128), nn::ReLU(), nn::Linear(128, classes)};
    world.broadcast(net);
    const Tensors parameters = net.parameters();
    optim::Adam optimizer(parameters, {.lr = 3e-3});

    for (int epoch = 1; epoch <= 10; ++epoch) {
      world.for_each_batch(splits.train, {.size = 64, .shuffle = true}, [&](const data::Dataset& share) {
        optimizer.zero_grad();
        nn::cross_entropy(net(share.x), share.y).backward();
        world.average_gradients(parameters, static_cast<double>(share.size()));
        optimizer.step();
      });

      const NoGrad guard;
      Tensor counts = zeros({classes, classes}, {DType::i64});
      world.for_each_batch(splits.test, {.size = 1024}, [&](const data::Dataset& share) {
        counts += metrics::confusion_matrix(share.y, net(share.x).argmax(1), {.num_classes = classes});
      });
      counts = world.sum(counts);
      if (world.rank() == 0) std::cout << "epoch " << epoch << ": test accuracy " << metrics::accuracy(counts) << '\n';
    }
  });
}
