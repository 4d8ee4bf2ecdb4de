"""Image and array files as a network's inputs, and its outputs as classes."""
