// The host twin of core/ptx/cluster.cuh.
#pragma once

#include "core/ptx/mbarrier.cuh"

namespace tc::ptx {

inline void cluster_sync_relaxed(TC_SITE) {
  sim::require(TC_HAS_CLUSTERS, "barrier.cluster", site);
  sim::sync_cluster(site, /*orders_memory=*/false);
}

inline void send_word(u32* target, u32 word, Mbarrier& barrier, u32 rank, TC_SITE) {
  sim::require(TC_HAS_CLUSTERS, "st.async", site);
  sim::send_word(target, word, &barrier, rank, site);
}

inline void send_16_bytes(Vector<u32, 4>* target, Vector<u32, 4> words, Mbarrier& barrier, u32 rank,
                          TC_SITE) {
  for (int i = 0; i < 4; ++i) send_word(&target->items[i], words[i], barrier, rank, site);
}

}  // namespace tc::ptx
