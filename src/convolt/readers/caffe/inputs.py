"""The shapes of a net's inputs, as far as its data layers tell them."""

from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.readers.builder import Sizes
from convolt.readers.caffe.prototxt import Layer


def input_shapes(layer: Layer, usual_channels: int | None) -> list[Sizes]:
    """One shape for each top. A database's images have `usual_channels` unless the layer says otherwise."""
    options, count = layer.options, len(layer.tops)
    dummy, memory = options.dummy_data_param, options.memory_data_param
    shapes: list[Sizes] = [tuple(shape.dim) for shape in (*options.input_param.shape, *dummy.shape)]
    shapes += zip(dummy.num, dummy.channels, dummy.height, dummy.width, strict=False)
    if options.HasField("memory_data_param"):
        shapes.append((memory.batch_size, memory.channels, memory.height, memory.width))
    if any(not shape or not all(size and 0 < size < 2**31 for size in shape) for shape in shapes):
        raise Error("every size of an input must be at least 1")
    if len(shapes) not in (0, 1, count):
        raise Error(f"it has {len(shapes)} shapes for {count} inputs")
    _mention_preprocessing(layer)
    return shapes if len(shapes) == count else (shapes or [_image_shape(layer, usual_channels)]) * count


def _image_shape(layer: Layer, usual_channels: int | None) -> Sizes:
    transform, images = layer.options.transform_param, layer.options.image_data_param
    channels = usual_channels
    if transform.force_gray or not images.is_color:
        channels = 1
    elif transform.force_color or layer.type == "ImageData":
        channels = 3
    crop = transform.crop_size or layer.options.data_param.crop_size or images.crop_size
    return (1, channels, crop or images.new_height or None, crop or images.new_width or None)


def _mention_preprocessing(layer: Layer) -> None:
    transform = layer.options.transform_param
    if any(part.scale != 1 or part.mean_file for part in (transform, layer.options.data_param)) or transform.mean_value:
        say_once(f"{layer} subtracts a mean or scales; as with a deploy net, do that to the input before you pass it")
