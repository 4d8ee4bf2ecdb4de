"""Calls a model that `convolt serve` is serving: python examples/serve_client.py HOST:PORT NAME"""

import sys

import numpy as np
import tritonclient.http as triton


def main(address: str, name: str) -> None:
    with triton.InferenceServerClient(address) as client:
        model, inputs = client.get_model_metadata(name), []
        for tensor in model["inputs"]:
            shape = [1 if size == -1 else size for size in tensor["shape"]]
            ones = np.ones(shape, triton.triton_to_np_dtype(tensor["datatype"]))
            inputs.append(triton.InferInput(tensor["name"], shape, tensor["datatype"]).set_data_from_numpy(ones))
        result = client.infer(name, inputs)
    for tensor in model["outputs"]:
        print(f"{tensor['name']}: {result.as_numpy(tensor['name'])}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
