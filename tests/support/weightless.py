"""The real networks that come without weights."""

# File: a small input that it accepts. Most differ from the file's own size, and are not square.
WEIGHTLESS = {
    "caffe/alexnet.prototxt": (1, 3, 227, 227),
    "caffe/googlenet.prototxt": (1, 3, 224, 224),
    "caffe/ResNet-50-deploy.prototxt": (1, 3, 224, 224),
    "caffe/mobilenet_deploy.prototxt": (1, 3, 96, 64),
    "caffe/fcn8s.prototxt": (1, 3, 40, 33),
    "caffe/fcn_alexnet.prototxt": (1, 3, 70, 45),
    "caffe/fcn_alexnet.deploy.prototxt": (1, 3, 70, 45),
    "darknet/darknet53.cfg": (1, 3, 96, 64),
    "darknet/yolov2.cfg": (1, 3, 96, 128),
    "darknet/yolov3.cfg": (1, 3, 96, 128),
    "darknet/yolov3-spp.cfg": (1, 3, 96, 128),
    "darknet/yolov3-tiny.cfg": (1, 3, 96, 128),
    "darknet/yolov4.cfg": (1, 3, 96, 128),
    "darknet/yolov4-tiny.cfg": (1, 3, 96, 128),
}
