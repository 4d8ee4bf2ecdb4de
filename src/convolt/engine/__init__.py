"""What users call: `compile`, `load` and `Engine`."""
