// An all-to-all into the program's own buffer. MPI only starts the ranks and hands round an id.
//
//   mpirun -np 4 tensorbus_example_symmetric_alltoall [ELEMENTS FOR EACH RANK]

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <tensorbus/tensorbus.hpp>

namespace tb = tensorbus;

namespace {

tb::Group join_through_mpi() {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  tb::UniqueId id = rank == 0 ? tb::unique_id() : tb::UniqueId{};
  MPI_Bcast(id.bytes.data(), sizeof id.bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
  return tb::Bus().join(id, rank, size);
}

/// No two elements of a job are alike, so one that lands in the wrong place shows.
std::int64_t element(const tb::Group& team, int from, int to, std::int64_t index) {
  return (index * team.size() + from) * team.size() + to;
}

void fill(const tb::Group& team, const tb::Tensor& source) {
  for (int to = 0; to < team.size(); ++to) {
    auto* block = source.select(0, to).data<std::int64_t>();
    for (std::int64_t index = 0; index < source.shape()[1]; ++index) {
      block[index] = element(team, team.rank(), to, index);
    }
  }
}

std::int64_t count_wrong(const tb::Group& team, const tb::Tensor& received) {
  std::int64_t wrong = 0;
  for (int from = 0; from < team.size(); ++from) {
    const auto* block = received.select(0, from).data<const std::int64_t>();
    for (std::int64_t index = 0; index < received.shape()[1]; ++index) {
      if (block[index] != element(team, from, team.rank(), index)) ++wrong;
    }
  }
  return wrong;
}

bool exchange(const tb::Group& world, std::int64_t elements) {
  const tb::Shape shape{world.size(), elements};
  const tb::Tensor source = world.empty(shape, tb::int64);
  const tb::Group team = world.split_strided(0, 1, world.size()).value();
  fill(team, source);

  // Each rank makes this buffer on its own. Registering it lets the others reach it.
  const tb::Tensor buffer = tb::empty(shape, tb::int64);
  std::fill_n(buffer.data<std::int64_t>(), buffer.size(), -1);
  const tb::Tensor destination = team.register_buffer(buffer);

  team.all_to_all(destination, source);
  const std::int64_t wrong = count_wrong(team, buffer);
  std::cout << "rank " + std::to_string(team.rank()) + " received " +
                   std::to_string(buffer.size()) + " elements, " + std::to_string(wrong) +
                   " of them wrong\n";

  team.unregister_buffer(destination);
  world.free(source);
  return wrong == 0;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  bool right = false;
  try {
    right = exchange(join_through_mpi(), argc > 1 ? std::stoll(argv[1]) : 256);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return right ? 0 : 1;
}
