"""Running and looking at the ONNX that a reader yields."""

import copy

import numpy as np
import onnx
import onnxruntime


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def declared(values):
    return {
        value.name: tuple(dim.dim_value or dim.dim_param or None for dim in value.type.tensor_type.shape.dim)
        for value in values
    }


def stored(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def run_onnx(model, *inputs):
    """ONNX Runtime's outputs (the array itself if there is one), for inputs of any size."""
    model = copy.deepcopy(model)
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        value.type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # other tests share the cores
    options.add_session_config_entry("session.disable_prepacking", "1")  # it runs once
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    outputs = session.run(None, {value.name: x for value, x in zip(session.get_inputs(), inputs, strict=True)})
    return outputs[0] if len(outputs) == 1 else outputs


def relative_error(got, expected):
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    assert got.shape == expected.shape
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def darknet_weights(arrays, version=(0, 2, 0), counter_bytes=8):
    header = np.int32(version).tobytes() + (32013312).to_bytes(counter_bytes, "little")
    return header + b"".join(np.float32(array).tobytes() for array in arrays)
