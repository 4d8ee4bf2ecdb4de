"""One folder a family: the CUDA source beside the Python that chooses its constants and packs its weights."""
