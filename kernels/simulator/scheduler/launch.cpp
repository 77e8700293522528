// What Python calls. It holds a lock, since the machine is global.
#include <link.h>

#include <algorithm>

#include "watch.h"

namespace tc::sim {
namespace {

struct LibrarySearch {
  uintptr_t entry;
  Library found;
};

int search_library(dl_phdr_info* library, size_t, void* data) {
  LibrarySearch& search = *static_cast<LibrarySearch*>(data);
  u8* const base = reinterpret_cast<u8*>(library->dlpi_addr);
  u64 shared_bytes = 0, end = 0, first_writable = 0;
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    const auto& segment = library->dlpi_phdr[i];
    const u64 segment_end = segment.p_vaddr + segment.p_memsz;
    const bool is_loaded = segment.p_type == PT_LOAD;
    if (segment.p_type == PT_TLS) shared_bytes = segment.p_memsz;
    if (is_loaded) end = segment_end;
    if (segment.p_type == PT_GNU_RELRO || (is_loaded && !(segment.p_flags & PF_W))) {
      first_writable = std::max(first_writable, segment_end);
    } else if (is_loaded) {
      first_writable = std::max<u64>(first_writable, segment.p_vaddr);
    }
  }
  if (search.entry - library->dlpi_addr >= end) return false;
  first_writable = std::min(first_writable, end);
  search.found = {library->dlpi_addr,
                  shared_bytes,
                  library->dlpi_tls_modid,
                  {base + first_writable, end - first_writable, nullptr, Rights::kWrite},
                  {base, first_writable, nullptr, Rights::kRead}};
  return true;
}

}  // namespace

// A kernel's __shared__ variables are its library's thread-local segment; see cuda/keywords.h.
extern "C" [[gnu::visibility("default")]] void tc_find_library(const Entry* entry, Library* found) {
  LibrarySearch search{reinterpret_cast<uintptr_t>(entry), {}};
  dl_iterate_phdr(search_library, &search);
  *found = search.found;
}

extern "C" [[gnu::visibility("default")]] void tc_launch(const Launch* request, Report* report) {
  launch = *request;
  tc_find_library(launch.entry, &kernel_library);
  run_catching_faults(run_grid, *report);
  report_traffic(*report);
  stop_watching();
  discard_clusters();
}

}  // namespace tc::sim
