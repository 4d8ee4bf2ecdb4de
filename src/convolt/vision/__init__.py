"""Images, videos and array files on their way into a network, and its results as boxes, classes and pictures."""
