"""The measurements behind the cost model of the wgmma convolution, and the fit to them."""
