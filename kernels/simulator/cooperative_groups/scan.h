// Stands in for <cooperative_groups/scan.h>.
#pragma once

#include "cooperative_groups/reduce.h"

namespace cooperative_groups {

template <unsigned kSize, class Parent, class Value, class Operation = plus<Value>>
Value inclusive_scan(const thread_block_tile<kSize, Parent>& tile, Value value,
                     Operation&& operation = {}, TC_SITE) {
  for (unsigned step = 1; step < kSize; step *= 2) {
    const Value earlier = tile.shfl_up(value, step, site);
    if (tile.thread_rank() >= step) value = operation(value, earlier);
  }
  return value;
}

template <unsigned kSize, class Parent, class Value, class Operation = plus<Value>>
Value exclusive_scan(const thread_block_tile<kSize, Parent>& tile, Value value,
                     Operation&& operation = {}, TC_SITE) {
  const Value earlier = tile.shfl_up(inclusive_scan(tile, value, operation, site), 1, site);
  return tile.thread_rank() ? earlier : Value{};
}

}  // namespace cooperative_groups
