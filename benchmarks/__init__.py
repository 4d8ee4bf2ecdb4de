"""Measurements of convolt beside its peers. Run the modules from the root of the checkout."""
