"""Decoding, thresholding and non-maximum suppression."""
