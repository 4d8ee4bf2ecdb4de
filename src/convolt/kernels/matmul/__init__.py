"""Matrix products on the ordinary float32 units. The general convolution shares their tile."""
