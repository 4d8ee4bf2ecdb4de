"""A GPU in software: the real kernels, compiled by g++, behind a stand-in `libcuda.so.1`. See docs/testing.md."""
