// Turns a kernel's CPU exceptions into faults.
#include <pthread.h>
#include <signal.h>

#include "machine.h"

namespace emulator {
namespace {

constexpr int TRAPPED_SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

struct sigaction outer_actions[NSIG];
stack_t outer_signal_stack;
char signal_stack[128 * 1024];
pthread_t trapping_thread;

void on_signal(int number, siginfo_t* details, void*) {
  if (!self || !pthread_equal(pthread_self(), trapping_thread)) {
    sigaction(number, &outer_actions[number], nullptr);  // not a kernel's: it strikes again, for its owner
    return;
  }
  const char* address = (const char*)details->si_addr;
  if (number == SIGFPE) fault(ILLEGAL_INSTRUCTION, "integer division by zero");
  if (number == SIGILL) fault(MISALIGNED_ADDRESS, "misaligned load or store");  // -fsanitize=alignment traps so
  for (const Activation& activation : cluster.locked)
    if (size_t(address - activation.pages) < activation.bytes)
      fault(LAUNCH_FAILED, "touched an activation before wait_for_earlier_kernels()");
  const long shared_offset = address - self->block->shared;
  if (shared_offset >= 0 && shared_offset < 2 * MAX_SHARED_BYTES)
    fault(ILLEGAL_ADDRESS, "access at byte %ld, outside its %u bytes of shared memory", shared_offset,
          self->block->shared_bytes);
  fault(ILLEGAL_ADDRESS, "access at %p, outside any allocation", address);
}

}  // namespace

SignalTrap::SignalTrap() {
  trapping_thread = pthread_self();
  const stack_t stack{signal_stack, 0, sizeof signal_stack};
  sigaltstack(&stack, &outer_signal_stack);
  struct sigaction action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;  // the handler never returns, so it must block nothing
  for (int number : TRAPPED_SIGNALS) sigaction(number, &action, &outer_actions[number]);
}

SignalTrap::~SignalTrap() {
  for (int number : TRAPPED_SIGNALS) sigaction(number, &outer_actions[number], nullptr);
  sigaltstack(&outer_signal_stack, nullptr);
}

}  // namespace emulator
