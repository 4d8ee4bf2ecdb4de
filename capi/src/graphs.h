// A plan as CUDA graphs. The caller makes the GPU current, and lets one thread in at a time.
#pragma once

#include "packing.h"

enum { GRAPHS_KEPT = 8 };  // for each plan

typedef struct Graph Graph;

// The graphs of a plan's latest runs.
typedef struct {
  const Program* program;
  const Plan* plan;
  const Handle* functions;     // for each of the program's kernels
  Graph* graphs[GRAPHS_KEPT];  // the most recently used first, and NULL after the last
} GraphCache;

// The graph that made this run last, else a new one, else the one unused for longest, patched.
convolt_status executable_for(GraphCache* cache, const Run* run, Handle* executable);

void empty_graph_cache(GraphCache* cache);
