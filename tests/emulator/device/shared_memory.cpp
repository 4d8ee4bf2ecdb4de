// Each block's shared memory, and its 32-bit addresses.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "machine.h"

namespace emulator {
namespace {

// As on an H100: the system keeps the first KiB, and the top byte is the block's rank in its cluster.
constexpr u32 FIRST_SHARED_ADDRESS = 1024, RANK_SHIFT = 24, OFFSET_MASK = (1 << RANK_SHIFT) - 1;
constexpr size_t SHARED_ALIGNMENT = 1024, RED_ZONE_BYTES = 64, WINDOW_BYTES = 256 * 1024,
                 WINDOW_GUARD_BYTES = 1024 * 1024;

size_t padded_shared_bytes(u32 bytes) { return (bytes + SHARED_ALIGNMENT - 1) / SHARED_ALIGNMENT * SHARED_ALIGNMENT; }

char* window_end(u32 rank) {
  static char* ends[MAX_CLUSTER];
  if (!ends[rank]) {
    char* window =
        (char*)mmap(nullptr, WINDOW_BYTES + WINDOW_GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(window, WINDOW_BYTES, PROT_READ | PROT_WRITE);
    ends[rank] = window + WINDOW_BYTES;
  }
  return ends[rank];
}

}  // namespace

bool is_poison(const char* begin, const char* end) {
  return begin == end || (u8(*begin) == POISON && !memcmp(begin, begin + 1, end - begin - 1));
}

// It ends as near to a guard page as its alignment allows. The gap, and a little before it, are red zones.
char* new_shared_memory(u32 rank, u32 bytes) {
  char* shared = window_end(rank) - padded_shared_bytes(bytes);
  memset(shared - RED_ZONE_BYTES, POISON, RED_ZONE_BYTES + padded_shared_bytes(bytes));
  return shared;
}

bool is_overrun(const Block& block) {
  return !is_poison(block.shared - RED_ZONE_BYTES, block.shared) ||
         !is_poison(block.shared + block.shared_bytes, window_end(block.rank));
}

Block& block_at(u32 address) {
  if (address >> RANK_SHIFT >= cluster.blocks.size())
    fault(ILLEGAL_ADDRESS, "shared address %#x is in no block of the cluster", address);
  Block& block = cluster.blocks[address >> RANK_SHIFT];
  if (!block.everyone.expected) fault(ILLEGAL_ADDRESS, "shared address %#x is in a block that has exited", address);
  return block;
}

char* shared_range(u32 address, u32 bytes, u32 alignment, const char* what) {
  const Block& block = block_at(address);
  const long offset = long(address & OFFSET_MASK) - FIRST_SHARED_ADDRESS;
  if (address & (alignment - 1))
    fault(MISALIGNED_ADDRESS, "%s at shared byte %ld is misaligned: it needs a multiple of %u", what, offset,
          alignment);
  if (offset < 0 || offset + bytes > block.shared_bytes)
    fault(ILLEGAL_ADDRESS, "%s of %u bytes at byte %ld is outside the %u bytes of shared memory", what, bytes, offset,
          block.shared_bytes);
  return block.shared + offset;
}

char* instructions::shared_memory() { return self->block->shared; }

u32 instructions::shared_address(const void* pointer) {
  return (self->block->rank << RANK_SHIFT) + FIRST_SHARED_ADDRESS + u32((const char*)pointer - self->block->shared);
}

u32 hopper::peer_address(u32 address, u32 rank) { return rank << RANK_SHIFT | (address & OFFSET_MASK); }

}  // namespace emulator
