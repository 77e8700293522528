#include "fiber.h"

#include <ucontext.h>

#include <vector>

#include "state.h"

// swapcontext makes a system call at each switch, so the commonest CPU has a switch of its own.
#if defined(__x86_64__) && !defined(TC_PORTABLE_FIBERS)
extern "C" void tc_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl tc_switch_stacks
  .hidden tc_switch_stacks
  .type tc_switch_stacks, @function
tc_switch_stacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  ret
  .popsection
)");

namespace tc::sim {

struct Context {
  void* stack_pointer;

  void prepare(u8* stack, size_t bytes, void (*body)()) {
    // Six registers, `body` to return to, and the slot of its own return address.
    void** frame = reinterpret_cast<void**>(stack + bytes) - 8;
    frame[6] = reinterpret_cast<void*>(body);
    frame[7] = nullptr;
    stack_pointer = frame;
  }
  void switch_to(Context& other) { tc_switch_stacks(&stack_pointer, other.stack_pointer); }
};

}  // namespace tc::sim
#else
namespace tc::sim {

struct Context {
  ucontext_t registers;

  void prepare(u8* stack, size_t bytes, void (*body)()) {
    getcontext(&registers);
    registers.uc_stack.ss_sp = stack;
    registers.uc_stack.ss_size = bytes;
    registers.uc_link = nullptr;
    makecontext(&registers, body, 0);
  }
  void switch_to(Context& other) { swapcontext(&registers, &other.registers); }
};

}  // namespace tc::sim
#endif

namespace tc::sim {

struct Fiber {
  u8* stack;
  Context context;
};

namespace {

std::vector<Fiber*> all_fibers;
size_t fibers_in_use;

}  // namespace

Fiber* new_fiber(void (*body)()) {
  if (fibers_in_use == all_fibers.size())
    all_fibers.push_back(new Fiber{map_guarded(kStackBytes), {}});
  // Stacks that all start at the same offset in a page would compete for a few cache sets.
  const size_t stagger = fibers_in_use % 16 * 256;
  Fiber* fiber = all_fibers[fibers_in_use++];
  fiber->context.prepare(fiber->stack, kStackBytes - stagger, body);
  return fiber;
}

void switch_fiber(Fiber* from, Fiber* to) {
  static Context abandoned;
  (from ? from->context : abandoned).switch_to(to->context);
}

void discard_fibers() { fibers_in_use = 0; }

}  // namespace tc::sim
