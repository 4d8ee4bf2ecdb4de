"""Takes the place of `benchmarks.measure.Measurement`, with the faults that $FAULTS gives by workload."""

import json
import os
import signal
import time


class StandIn:
    def machine(self):
        return {"gpu": "Test GPU", "torch": "2", "cudnn": 9}

    def prepare(self, name, precision, folder):
        self.fault, self.runners = json.loads(os.environ["FAULTS"]).get(name), {}
        self.ms = {"fp16": 2.0, "bf16": 2.2}[precision]
        return {"gflop": 1.0}

    def build(self, other_builds):
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hangs":
            time.sleep(600)
        if self.fault == "refused":
            return {"refused": "no such op"}
        self.runners["convolt"] = self.ms
        self.runners |= {name: 0.5 if "int8" in name else 4.0 for name in other_builds}
        return {}

    def run_pytorch(self, as_peer):
        self.runners |= {"cudnn": 3.0} if as_peer else {}
        return {"torch_error": 1e-3}

    def compile_pytorch(self, gpu_lock):
        self.runners["torch_compile"] = 1.0
        return {}

    def warm_up(self):
        return list(self.runners)

    def time_burst(self, runner):
        return self.runners[runner]

    def check(self):
        if self.fault == "refused":
            return {}
        int8 = {"int8": {"accurate": self.fault != "wrong in int8"}} if "int8" in self.runners else {}
        return {"relative_error": 1e-3, "other_errors": {}, "accurate": self.fault != "wrong"} | int8


class StandInTrial(StandIn):
    """Takes the place of `benchmarks.timm_trial.Trial`."""

    def small_members(self):
        return ["right", "left out", "killed", "left out too", "wrong"]

    def compare(self, name, as_module):
        if name == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"agrees": name == "right"}
