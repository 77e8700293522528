// The simulated machine, and what the scheduler's files ask of one another. One cluster is
// resident at a time; without clusters, that is one block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "fiber.h"
#include "group_queue.h"
#include "machine.h"

namespace tc::sim {

constexpr int kLanes = 32;
constexpr u32 kWholeWarp = ~0u;
constexpr int kMaxCluster = 16;
constexpr u8 kPoison = 0xff;  // repeated, a NaN in every floating-point format

// Python's ctypes structures mirror these three.
struct Launch {
  const Entry* entry;
  void** arguments;
  Index grid, block;
  u32 cluster, static_bytes, dynamic_bytes;
  bool reversed;     // the order of blocks, warps and lanes
  bool guard_start;  // which end of shared memory touches a guard page
};

struct Report {
  const char* error;  // null after a clean run
  u64 address;        // of a bad access to global memory, or 0
  char text[4096];
};

struct TensorMap {
  u64 tag;
  u8* base;
  i64 shape[5], stride_bytes[5];
  u16 box[5];
  u8 rank, element_bytes, swizzle_bytes;
  bool rounds_to_tf32;
  signed char lower[2], upper[2], steps[2];  // of an im2col map's walk; zeros in a tiled map
};

struct Warp;
struct Block;

// An instruction that lanes execute together.
struct Collective {
  const char* name;
  void (*execute)(Warp& warp, u32 lanes);  // runs once, when all have come
  bool needs_whole_warp = false;
};

struct AsyncCopy {
  u8* target;
  int size;
  u8 bytes[16];
};

struct TmaStore {
  TensorMap map;
  Coordinates corner;
  u32 source;
  Site site;
};

struct AsyncProduct {
  const Product* product;
  void* d;
  u64 a, b;
  bool accumulate;
  Site site;
  const u32* a_registers = nullptr;  // in place of the descriptor a
  Positions positions = {};          // if A is sparse
};

struct Thread {
  Index index;
  int lane;
  Warp* warp;
  Fiber* fiber;  // null until it starts

  // Where it waits, or last waited.
  const char* instruction;
  Site site;
  const Collective* collective;
  u32 mask;
  void* operands;

  GroupQueue<AsyncCopy> copies;
  GroupQueue<TmaStore> stores;
  GroupQueue<AsyncProduct> products;
};

struct Warp {
  int number;  // in its block
  Block* block;
  Thread* threads;
  u32 launched, alive, runnable;  // sets of lanes
  u32 gathering;                  // lanes that wait for others to join a collective
  Tally tally;                    // of the last block barrier that it passed

  template <class Operands>
  Operands& operands(int of_lane) const {
    return *static_cast<Operands*>(threads[of_lane].operands);
  }
};

struct Barrier {
  int arrived_warps;
  int expected_warps;  // 0 for all that have not exited
  u32 waiting_warps;
  Tally tally;
};

struct MbarrierWaiter {
  u32 address;
  Thread* thread;
};

struct Block {
  Index index;
  u32 rank;
  Warp* warps;
  int alive_warps;
  u8* shared;
  Barrier barriers[16];
  std::vector<MbarrierWaiter> waiters;
};

struct Cluster {
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  std::vector<Thread> threads;
  int alive_threads, threads_at_barrier;
};

inline Launch launch;
inline size_t kernel_library;  // the loader's number for its thread-local segment, or 0
inline Cluster cluster;
inline Thread* running;

inline Block& running_block() { return *running->warp->block; }
inline int first_lane(u32 lanes) { return __builtin_ctz(lanes); }

template <class Visit>
void for_each_bit(u32 bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
}

// schedule.cpp
void run_grid();
void suspend(const char* instruction, Site site);  // until another thread wakes this one
void give_way_to(Thread& other);                   // and stays ready to run
inline void wake(Thread& thread) { thread.warp->runnable |= 1u << thread.lane; }
// Returns once the lanes of `mask` that have not exited have joined, and the collective has run.
void join(const Collective& collective, u32 mask, void* operands, Site site);

// faults.cpp
constexpr const char* kIllegalAddress = "CUDA_ERROR_ILLEGAL_ADDRESS";
constexpr const char* kMisalignedAddress = "CUDA_ERROR_MISALIGNED_ADDRESS";
constexpr const char* kIllegalInstruction = "CUDA_ERROR_ILLEGAL_INSTRUCTION";
constexpr const char* kLaunchFailed = "CUDA_ERROR_LAUNCH_FAILED";
constexpr const char* kNotModelled = "CUDA_ERROR_NOT_SUPPORTED";
void run_catching_faults(void (*body)(), Report& report);
[[noreturn]] void end_launch();
[[noreturn, gnu::format(printf, 3, 4)]] void fault(const char* error, Site site, const char* format,
                                                   ...);
[[noreturn]] void report_deadlock();
void check_alignment(u64 address, int bytes, const char* what, Site site);

// shared.cpp
u8* map_guarded(size_t bytes);
void place_shared_memory(Block& block);
void poison_shared_memory(Block& block);
void check_shared_margins(const Block& block);
bool is_near_shared_memory(const void* pointer);
// These fault unless all the bytes are in the block's shared memory.
u8* shared_bytes(const Block& block, u32 address, u32 bytes, Site site);
void check_shared(const void* pointer, u32 bytes, int alignment, const char* what, Site site);
Block& peer_block(u32 rank, Site site);

// Where a swizzled tile keeps the byte that would otherwise be at `address`.
inline u32 swizzled(u32 address, u32 width_bytes) {
  return width_bytes ? address ^ ((address >> 7 & (width_bytes / 16 - 1)) << 4) : address;
}

// barriers.cpp
void open_if_complete(Block& block, Barrier& barrier);
bool open_cluster_barrier_if_complete();

// mbarrier.cpp
void check_mbarrier(const Block& block, u32 address, Site site);
void mbarrier_count_bytes(Block& block, u32 address, u32 bytes, Site site);

// tma.cpp
bool land_awaited_load();
void check_no_load_in_flight(const Block& block);
void discard_loads();

// formats.cpp
float fp8_to_float(u8 bits, Format format);
u32 round_to_tf32_even(u32 bits);

// products.cpp. Adds to m x n row-major sums. Both operands are dense, in the product's layouts.
constexpr int kMaxRows = 16, kMaxColumns = 256, kMaxDepthBytes = 64;
void multiply_add(const Product& product, void* sums, const u8* a, const u8* b);
// Spreads the 16 x 16 kept elements of a sparse A over 16 x 32, with zeros between them.
void expand_sparse(u8* dense, const void* kept, const Positions (&lanes)[kLanes], Site site);

}  // namespace tc::sim
