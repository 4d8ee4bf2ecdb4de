import numpy as np
import pytest

import convolt
from tests.support.detection import colour_detector


def test_a_detector_can_be_profiled_but_not_verified(gpu):
    engine = convolt.compile(colour_detector(), head="auto", device="cuda")
    profile = engine.profile(np.full((1, 9, 9, 3), 200, np.uint8), np.float32([0.1, 0.5, 0]), np.ones(3, np.uint8))
    layers = [kernel.layers for kernel in profile.kernels]
    assert (layers[0], layers[-4:]) == (("preprocess",), [("postprocess",)] * 4)
    with pytest.raises(convolt.Error, match="compares the network alone"):
        engine.verify()
