import numpy as np
from printing import numbers, show

import caffe
from caffe import layers as L
from caffe.coord_map import crop


class Doubled(caffe.Layer):
    def setup(self, bottom, top):
        self.factor = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.factor * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = self.factor * top[0].diff


caffe.set_mode_cpu()
caffe.set_random_seed(5)
n = caffe.NetSpec()
n.data, n.target = L.Input(shape=[{"dim": [2, 2, 6, 6]}, {"dim": [2, 2, 6, 6]}], ntop=2)
n.conv = L.Convolution(n.data, num_output=2, kernel_size=3, pad=2, weight_filler={"type": "xavier"})
n.tanh = L.TanH(n.conv, in_place=True)
n.cut = crop(n.tanh, n.data)
n.doubled = L.Python(n.cut, module="__main__", layer="Doubled", param_str="2")
n.loss = L.EuclideanLoss(n.doubled, n.target)
print(" ".join(str(n.to_proto()).split()))
with open("made.prototxt", "w") as file:
    file.write(str(n.to_proto()))
with open("adam.prototxt", "w") as file:
    file.write('net: "made.prototxt" type: "Adam" base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" snapshot_prefix: "a"')

solver = caffe.get_solver("adam.prototxt")
net = solver.net
print(type(solver).__name__, list(net.blobs), list(net.params), net.inputs, net.outputs, list(net._layer_names))
print(
    [layer.type for layer in net.layers], net.top_names["cut"], net.bottom_names["cut"], net.blob_loss_weights["loss"]
)
blob = net.blobs["conv"]
print(blob.shape, blob.shape == (2, 2, 8, 8), blob.num, blob.channels, blob.height, blob.width, blob.count)
print(net.layer_dict["doubled"].factor)
show("loss", net.forward(data=numbers(2, 2, 6, 6), target=-numbers(2, 2, 6, 6))["loss"])
net.backward()
show("gradient", net.params["conv"][0].diff)

solver.add_callback(lambda: print("start", solver.iter), lambda: None)
solver.step(2)
solver.snapshot()
solver.step(1)
show("stepped", net.params["conv"][0].data)
solver.restore("a_iter_2.solverstate")
solver.step(1)
show("resumed", net.params["conv"][0].data)

net.save("saved.caffemodel")
show("caffemodel", np.fromfile("saved.caffemodel", np.uint8))
other = caffe.Net("made.prototxt", "saved.caffemodel", caffe.TEST)
other.params["conv"][1].data[...] += 1
many = other.forward_all(blobs=["cut"], data=numbers(4, 2, 6, 6), target=numbers(4, 2, 6, 6))
show("forward_all", many["cut"])
show("in part", other.forward(start="cut", end="doubled")["doubled"])

transformer = caffe.io.Transformer({"data": (1, 3, 4, 4)})
transformer.set_transpose("data", (2, 0, 1))
transformer.set_channel_swap("data", (2, 1, 0))
transformer.set_raw_scale("data", 255)
transformer.set_mean("data", np.array([1, 2, 3]))
show("preprocessed", transformer.preprocess("data", numbers(4, 4, 3)))
show("blob", caffe.io.blobproto_to_array(caffe.io.array_to_blobproto(numbers(2, 3))))
show("datum", caffe.io.datum_to_array(caffe.io.array_to_datum(np.ones((1, 2, 3), np.uint8), 1)))
show("crops", caffe.io.oversample([numbers(4, 4, 3)], (2, 2)))
