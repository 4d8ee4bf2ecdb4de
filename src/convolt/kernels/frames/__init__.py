"""Frames of any size, resized and scaled into a network's input."""
