"""However a .cfg or .prototxt was typed or saved, it gives the same model, or an error."""

import random
import re

import pytest

from convolt.base.errors import Error
from convolt.readers import read_model

TEXTS = {
    "net.cfg": """[net]
batch=64
width=8
height=8
channels=3
learning_rate=0.001
steps=400,450
[convolutional]
batch_normalize=1
filters=12
size=3
pad=1
xnor=0
stopbackward=1
activation=leaky
[maxpool]
size=2
stride=2
[shortcut]
from=-1
[route]
layers=-1,-2
groups=2
[yolo]
mask=0,1
anchors=1,2,3,4
classes=1
num=2
jitter=.3
""",
    "net.prototxt": """name:"net"
input:"data"
input_shape {
dim:[1,3,8,8]
}
layer {
name:"conv"
type:"Convolution"
bottom:"data"
top:"conv"
param {
lr_mult:1
}
convolution_param {
num_output:4
kernel_size:3
engine:CAFFE
}
}
layer {
name:"pool"
type:"Pooling"
bottom:"conv"
top:"pool"
pooling_param {
pool:AVE
kernel_size:3
stride:2
}
}
layer {
name:"reshape"
type:"Reshape"
bottom:"pool"
top:"flat"
reshape_param {
shape {
dim:[0,2,-1]
}
}
}
""",
}

VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bare cr after comments": lambda text: text.replace("\n", " # note\r").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "latin-1 comment": lambda text: f"# café [x] {{\n{text}".encode("latin-1"),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank and indented lines": lambda text: text.replace("\n", " \t\n\n\t ").encode(),
    "spaces and tabs around values": lambda text: re.sub("([=:,])", " \t\\1\t ", text).encode(),
    "no-break spaces": lambda text: text.replace("\n", "\n\u00a0").encode(),
    "colon before brace": lambda text: text.replace(" {", ": {").encode(),
    "numeric enum, single quotes": lambda text: text.replace("AVE", "1").replace('"', "'").encode(),
    "semicolon comment, trailing comma": lambda text: text.replace("3,4\n", "3,4,\n; note\n").encode(),
}


def read(path, data):
    path.write_bytes(data)
    return read_model(path, random_weights=True)


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_model(name, variant, tmp_path):
    assert read(tmp_path / name, VARIANTS[variant](TEXTS[name])) == read(tmp_path / name, TEXTS[name].encode())


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_syntax_error_has_its_line_under_any_line_ending(name, ending, tmp_path):
    lines = TEXTS[name].split("\n")
    with pytest.raises(Error, match="line 11: syntax error"):
        read(tmp_path / name, ending.join([*lines[:10], "= 3", *lines[10:]]).encode())


@pytest.mark.parametrize("name", TEXTS)
def test_a_damaged_text_gives_a_model_or_an_error_that_names_the_file(name, tmp_path):
    rng, tokens = random.Random(0), re.findall(r"-?\w+|\W", TEXTS[name])
    words = [index for index, token in enumerate(tokens) if token[-1].isalnum()]
    messages = []
    for _ in range(400):
        damaged = list(tokens)
        damaged[rng.choice(words)] = rng.choice(
            ["0", "-1", "2", "7", "2147483647", "1e99", "nan", "", rng.choice(tokens)]
        )
        try:
            assert read(tmp_path / name, "".join(damaged).encode()).graph.output
        except Error as error:
            messages.append(str(error))
    assert len(messages) > 200
    assert all(name in message for message in messages)
