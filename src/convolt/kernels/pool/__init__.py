"""Max, average and Lp pooling."""
