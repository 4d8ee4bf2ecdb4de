"""From a graph to a plan: layouts, kernel choice, the arena, and NVRTC."""
