// Ends a launch, cleanly or with a report, from any fiber or signal handler.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>

#include <cstdarg>
#include <cstdio>

#include "watch.h"

namespace tc::sim {
namespace {

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
struct sigaction earlier_actions[NSIG];
pthread_t launching_thread;
sigjmp_buf launch_exit;
Report* current_report;
std::vector<Site> absent_lane_sites;

void append_list(const char* format, va_list values) {
  char* text = current_report->text;
  const size_t used = strlen(text);
  vsnprintf(text + used, sizeof(Report::text) - used, format, values);
}

[[gnu::format(printf, 1, 2)]] void append(const char* format, ...) {
  va_list values;
  va_start(values, format);
  append_list(format, values);
  va_end(values);
}

void append_thread(const Thread& thread) {
  const Index b = thread.warp->block->index, t = thread.index;
  append("block (%u, %u, %u), thread (%u, %u, %u)", b.x, b.y, b.z, t.x, t.y, t.z);
}

void on_signal(int number, siginfo_t* info, void*) {
  if (!pthread_equal(pthread_self(), launching_thread)) {
    // Not a kernel's fault. It will recur on return, and reach the handler that it was meant for.
    sigaction(number, &earlier_actions[number], nullptr);
    return;
  }
  if (number == SIGFPE) fault(kLaunchFailed, {}, "integer division by zero, or overflow");
  if (number == SIGILL || number == SIGTRAP) fault(kIllegalInstruction, {}, "illegal instruction");
  if (is_near_shared_memory(info->si_addr))
    fault(kIllegalAddress, {}, "access outside shared memory");
  blame_address(info->si_addr);
  fault(kIllegalAddress, site_of_stray_access(info->si_addr), "illegal memory access");
}

bool is_alive(const Thread& thread) { return thread.warp->alive >> thread.lane & 1; }

bool wait_together(const Thread& a, const Thread& b) {
  return is_alive(a) && is_alive(b) && a.warp->block == b.warp->block &&
         a.site.line == b.site.line && strcmp(a.site.file, b.site.file) == 0;
}

}  // namespace

// Handlers are ours only during the launch, so Python's faulthandler keeps working around it.
void run_catching_faults(void (*body)(), Report& report) {
  current_report = &report;
  absent_lane_sites.clear();
  launching_thread = pthread_self();

  // A fiber that overflows its stack has none left for a handler.
  alignas(64) static char handler_stack[128 << 10];
  stack_t stack{}, earlier_stack;
  stack.ss_sp = handler_stack;
  stack.ss_size = sizeof(handler_stack);
  sigaltstack(&stack, &earlier_stack);
  struct sigaction action{};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (int number : kSignals) sigaction(number, &action, &earlier_actions[number]);

  if (sigsetjmp(launch_exit, /*savemask=*/1) == 0) body();

  for (int number : kSignals) sigaction(number, &earlier_actions[number], nullptr);
  sigaltstack(&earlier_stack, nullptr);
}

void end_launch() { siglongjmp(launch_exit, 1); }

void fault(const char* error, Site site, const char* format, ...) {
  current_report->error = error;
  va_list values;
  va_start(values, format);
  append_list(format, values);
  va_end(values);
  if (site.file) append(" at %s:%d", site.file, site.line);
  if (running) {
    append(", in ");
    append_thread(*running);
  }
  end_launch();
}

void blame_address(const void* address) { current_report->address = uintptr_t(address); }

// Once for each line.
void note_absent_lane(const Thread& thread, int source_lane) {
  const Site site = thread.site;
  for (const Site& seen : absent_lane_sites) {
    if (seen.line == site.line && seen.file == site.file) return;
  }
  absent_lane_sites.push_back(site);
  char* text = current_report->absent_lanes;
  const size_t used = strlen(text);
  const Index b = thread.warp->block->index, t = thread.index;
  snprintf(text + used, sizeof(Report::absent_lanes) - used,
           "from lane %d at %s:%d, in block (%u, %u, %u), thread (%u, %u, %u)\n", source_lane,
           site.file, site.line, b.x, b.y, b.z, t.x, t.y, t.z);
}

// Lists each line that threads wait at, once for each block.
void report_deadlock() {
  current_report->error = "CUDA_ERROR_LAUNCH_TIMEOUT";
  append("deadlock: no thread can go on");
  for (const Thread& thread : cluster.threads) {
    int before = 0, count = 0;
    for (const Thread& other : cluster.threads) {
      if (wait_together(thread, other)) ++(&other < &thread ? before : count);
      if (before) break;
    }
    if (count == 0) continue;
    append("\n  %s at %s:%d holds ", thread.instruction, thread.site.file, thread.site.line);
    append_thread(thread);
    if (count > 1) append(" and %d more", count - 1);
  }
  end_launch();
}

void check_alignment(u64 address, int bytes, const char* what, Site site) {
  if (address % bytes) {
    fault(kMisalignedAddress, site, "%s is %llu bytes past a multiple of %d", what, address % bytes,
          bytes);
  }
}

void refuse(const char* instruction, Site site) {
  fault(kIllegalInstruction, site, "the simulated architecture has no %s", instruction);
}

void trap(Site site) { fault(kLaunchFailed, site, "trap"); }

// Kernels are built with -fsanitize=alignment,bounds but without the sanitizer's library, so its
// checks call these. The records begin as below in both GCC and Clang.
struct SanitizerRecord {
  const char* file;
  int line, column;
  const void* type;
  u8 log2_alignment;
};

#pragma GCC visibility push(default)
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void* data, void* pointer) {
  const auto& record = *static_cast<const SanitizerRecord*>(data);
  fault(kMisalignedAddress, {record.file, record.line},
        "an access that needs %d-byte alignment has the address %p", 1 << record.log2_alignment,
        pointer);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(void* data, void* index) {
  const auto& record = *static_cast<const SanitizerRecord*>(data);
  fault(kIllegalAddress, {record.file, record.line}, "index %d is outside its array",
        int(reinterpret_cast<intptr_t>(index)));
}
#pragma GCC visibility pop

}  // namespace tc::sim
