// Counts what each warp's accesses would cost a GPU: passes over shared memory's banks, and sectors
// of global memory. Lanes run one after another here, so the n-th visits of a warp's lanes to one
// instruction, since they last met, are taken for one request.
#include <algorithm>

#include "watch.h"

namespace tc::sim {
namespace {

constexpr u32 kBanks = 32, kBankBytes = 4, kSectorBytes = 32, kWidestBytes = 16;

struct Instruction {
  u32 place, bytes, piece;
  bool is_shared;
  auto fields() const { return std::tie(place, bytes, piece, is_shared); }
  bool operator<(const Instruction& other) const { return fields() < other.fields(); }
};

struct Request {
  u32 lanes;
  u64 addresses[kLanes];
};

struct Visits {
  u32 counts[kLanes];
  std::vector<Request> requests;
};

std::map<const Warp*, std::map<Instruction, Visits>> open_requests;
std::map<std::pair<u32, bool>, Traffic> totals;

// Puts the numbers of the units that these lanes touch in `units`, once each. Returns how many.
u32 distinct_units(const Request& request, u32 lanes, u32 bytes, u32 unit_bytes, u64* units) {
  u64* end = units;
  for_each_bit(request.lanes & lanes, [&](int i) {
    const u64 first = request.addresses[i];
    for (u64 unit = first / unit_bytes; unit <= (first + bytes - 1) / unit_bytes; ++unit) {
      *end++ = unit;
    }
  });
  std::sort(units, end);
  return std::unique(units, end) - units;
}

// Wide accesses are served for half or a quarter of the warp at a time.
void add_passes(Traffic& total, const Request& request, u32 bytes) {
  const u32 together = kLanes * kBankBytes / std::max(bytes, kBankBytes);
  for (u32 first = 0; first < kLanes; first += together) {
    u64 words[2 * kLanes];
    const u32 lanes = kWholeWarp >> (kLanes - together) << first;
    const u32 count = distinct_units(request, lanes, bytes, kBankBytes, words);
    u32 in_bank[kBanks] = {}, most = 0;
    for (u32 i = 0; i < count; ++i) most = std::max(most, ++in_bank[words[i] % kBanks]);
    total.transactions += most;
    total.ideal += count > 0;
  }
}

void add_sectors(Traffic& total, const Request& request, u32 bytes) {
  u64 units[2 * kLanes];
  total.transactions += distinct_units(request, kWholeWarp, bytes, kSectorBytes, units);
  const u32 used_bytes = bytes * distinct_units(request, kWholeWarp, 1, bytes, units);
  total.ideal += (used_bytes + kSectorBytes - 1) / kSectorBytes;
}

}  // namespace

void count_access(const Thread& thread, u64 address, u64 bytes, u64 alignment, bool is_shared,
                  u32 place) {
  if (thread.warp->moves_fragment) return;
  const u32 width = 1 << __builtin_ctzll(address | bytes | alignment | kWidestBytes);
  auto& of_warp = open_requests[thread.warp];
  for (u32 piece = 0; piece < bytes / width; ++piece) {
    Visits& visits = of_warp[{place, width, piece, is_shared}];
    const u32 number = visits.counts[thread.lane]++;
    if (number == visits.requests.size()) visits.requests.emplace_back();
    visits.requests[number].lanes |= 1u << thread.lane;
    visits.requests[number].addresses[thread.lane] = address + piece * width;
  }
}

void close_requests(Warp& warp) {
  warp.moves_fragment = false;
  auto& of_warp = open_requests[&warp];
  for (const auto& [instruction, visits] : of_warp) {
    Traffic& total = totals[{instruction.place, instruction.is_shared}];
    total.site = site_of(instruction.place);
    total.is_shared = instruction.is_shared;
    total.requests += visits.requests.size();
    for (const Request& request : visits.requests) {
      (instruction.is_shared ? add_passes : add_sectors)(total, request, instruction.bytes);
    }
  }
  of_warp.clear();
}

void report_traffic(Report& report) {
  static std::vector<Traffic> reported;
  reported.clear();
  for (const auto& [key, total] : totals) reported.push_back(total);
  report.traffic = reported.data();
  report.traffic_count = reported.size();
  totals.clear();
  open_requests.clear();
}

}  // namespace tc::sim
