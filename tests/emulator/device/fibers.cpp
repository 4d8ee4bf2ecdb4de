// The scheduler. The thread that woke last runs first, and for as long as it can, so that warps drift far apart.
#include <sys/mman.h>

#include <cstdarg>
#include <optional>
#include <utility>

#include "machine.h"

extern "C" {
__attribute__((visibility("default"))) emulator::Index threadIdx, blockIdx, blockDim, gridDim;
void switch_stack(void** save, void* load);
}

// x86-64: the registers that a callee saves, and the stack pointer.
asm(R"(
  .pushsection .text
  .globl switch_stack
  .hidden switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 256 * 1024, STACK_GUARD_BYTES = 64 * 1024;
constexpr int SAVED_REGISTERS = 6;

std::vector<char*> all_stacks, free_stacks;
std::vector<Thread*> ready;  // the next to run is last
void* scheduler_stack;
void (*thread_body)();
std::optional<Failure> first_fault;

char* take_stack() {
  if (free_stacks.empty()) {
    char* guard = (char*)mmap(nullptr, STACK_GUARD_BYTES + STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(guard + STACK_GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE);
    const size_t stagger = all_stacks.size() * 7 % 64 * 64;  // else all tops fall into one set of the CPU's cache
    return all_stacks.emplace_back(guard + STACK_GUARD_BYTES + STACK_BYTES - stagger);
  }
  char* top = free_stacks.back();
  free_stacks.pop_back();
  return top;
}

void take_next_thread() {
  self = ready.back();
  ready.pop_back();
  self->waits_for = nullptr;
  threadIdx = self->index, blockIdx = self->block->index;
}

void switch_away(void** save);

// A thread that ends hands its stack to a new one, so that threads which never wait cost no switch.
[[noreturn]] void fiber_main() {
  for (;;) {
    thread_body();
    char* top = std::exchange(self->stack_top, nullptr);
    if (ready.empty() || ready.back()->stack_top) {
      free_stacks.push_back(top);
      switch_away(&self->stack_pointer);
    }
    take_next_thread();
    self->stack_top = top;
  }
}

void switch_away(void** save) {
  if (ready.empty()) return switch_stack(save, scheduler_stack);
  take_next_thread();
  if (!self->stack_top) {
    self->stack_top = take_stack();
    void** return_address = (void**)self->stack_top - 2;
    *return_address = (void*)fiber_main;
    self->stack_pointer = return_address - SAVED_REGISTERS;
  }
  switch_stack(save, self->stack_pointer);
}

}  // namespace

void start_threads(std::vector<Block>& blocks, void (*body)()) {
  thread_body = body;
  if (free_stacks.size() != all_stacks.size()) free_stacks = all_stacks;  // after a fault
  ready.clear();
  for (auto block = blocks.rbegin(); block != blocks.rend(); block++)
    for (auto thread = block->threads.rbegin(); thread != block->threads.rend(); thread++) ready.push_back(&*thread);
}

void run_ready_threads() {
  if (!ready.empty()) switch_away(&scheduler_stack);
  self = nullptr;
  if (first_fault) throw *std::exchange(first_fault, std::nullopt);
}

void sleep_on(Waiters& waiters, const char* reason) {
  self->waits_for = reason;
  waiters.push_back(self);
  switch_away(&self->stack_pointer);
}

void wake(Waiters& waiters) {
  ready.insert(ready.end(), waiters.rbegin(), waiters.rend());
  waiters.clear();
}

void yield_to(Waiters& waiters) {
  if (waiters.empty()) return;
  ready.push_back(self);
  wake(waiters);
  switch_away(&self->stack_pointer);
}

void fault(Result result, const char* format, ...) {
  va_list values;
  va_start(values, format);
  const Index block = self->block->index;
  first_fault = {result, text("block (%u, %u, %u), thread %u: ", block.x, block.y, block.z, self->number) +
                             text_from(format, values)};
  va_end(values);
  switch_stack(&self->stack_pointer, scheduler_stack);
  __builtin_unreachable();
}

}  // namespace emulator
