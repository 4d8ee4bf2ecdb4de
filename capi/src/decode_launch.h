// Decodes a launch, and lays out its arguments.
#pragma once

#include "wire.h"

enum { MAX_FIELDS = MAX_ARGUMENT_BYTES / sizeof(int32_t) };

typedef struct {
  Address start;
  int64_t size;
} Buffer;

// What the launches of one plan are read with.
typedef struct {
  Reader* reader;
  uint32_t buffer_count;
  Buffer* buffers;
  Field* scratch;  // room for MAX_FIELDS
} Scope;

// `index` is its place in the plan.
void read_launch(const Scope* scope, uint32_t index, Launch* launch);
