"""Small random ONNX networks of the layers that slicing has to see through."""

import numpy as np
from onnx_models import model_of


class Network:
    """Works on `x`, which is a batch of images or of sequences."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines, self.weights, self.outputs = [], {}, 0
        batch = self.pick([1, 1, 2, 5])
        if self.random.random() < 0.6:
            shape = [batch, self.pick([3, 8]), self.pick([24, 31, 40]), self.pick([12, 17])]
            steps = [self.convolve] * 3 + [self.residual, self.pool, self.join, self.crop]
            steps += [self.wide_convolutions, self.squeeze]
        else:
            shape = [batch, self.pick([24, 37, 64]), 16]
            steps = [self.feed_forward, self.feed_forward, self.attend, self.normalize]
        self.x, self.shape = "x", shape
        batches = [batch, self.pick([0, 1, 3, 7])] if self.random.random() < 0.3 else [batch]
        self.runs = [{"x": self.numbers(each, *shape[1:])} for each in batches]
        for _ in range(self.pick([2, 3, 5])):
            self.pick(steps)()
            if self.random.random() < 0.1:
                self.give(self.x)
        self.give(self.x)
        self.model = model_of("\n".join(self.lines), *self.runs, weights=self.weights, opset=23)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def numbers(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def constant(self, array):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def weight(self, depth, *shape):
        return self.constant(self.numbers(*shape) / np.float32(depth**0.5))

    def op(self, kind, *inputs, **attributes):
        settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        name, settings = f"t{len(self.lines)}", settings and f"<{settings}>"
        self.lines.append(f"{name} = {kind} {settings} ({', '.join(inputs)})")
        return name

    def give(self, value):
        self.lines.append(f"y{self.outputs} = Identity ({value})")
        self.outputs += 1

    def window(self, kind, taps, stride, dilation, *operands, pads=None, **attributes):
        reach = (taps - 1) * dilation + 1
        pads = pads or [self.pick(range(min(taps, 3))) for _ in range(4)]
        sizes = [self.shape[2 + n] + pads[n] + pads[2 + n] - reach for n in (0, 1)]
        if min(sizes) < 0:
            return False
        attributes |= {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}
        self.x = self.op(kind, self.x, *operands, kernel_shape=[taps] * 2, **attributes)
        self.shape = [*self.shape[:2], *(size // stride + 1 for size in sizes)]
        return True

    def convolve(self, features=None, taps=None, is_same=False):
        taps, channels = taps or self.pick([1, 3, 3, 5]), self.shape[1]
        groups = 1 if features else self.pick([1, 1, channels])
        features = features or (channels if groups > 1 else self.pick([4, 16, 24]))
        depth = channels // groups
        weight = self.weight(depth * taps**2, features, depth, taps, taps)
        steps = (1, 1) if is_same else (self.pick([1, 1, 2]), self.pick([1, 1, 2]))
        pads = [taps // 2] * 4 if is_same else None
        if self.window("Conv", taps, *steps, weight, pads=pads, group=groups):
            self.x, self.shape[1] = self.op("Tanh", self.x), features

    def wide_convolutions(self):
        """With channels enough for Winograd's algorithm."""
        for features, taps in ((64, 1), (64, 3), (8, 1)):
            self.convolve(features, taps, is_same=True)

    def pool(self):
        self.window(self.pick(["MaxPool", "AveragePool"]), 3, self.pick([1, 2]), 1, pads=[1] * 4)

    def residual(self):
        before, channels = self.x, self.shape[1]
        self.convolve(32, is_same=True)
        self.convolve(channels, is_same=True)
        self.x = self.op("Add", self.x, before)

    def join(self):
        before, channels = self.x, self.shape[1]
        self.convolve(channels, is_same=True)
        axis = self.pick([1, 1, 2])
        self.x = self.op("Concat", before, self.x, axis=axis)
        self.shape[axis] *= 2

    def crop(self):
        start, step = self.pick([0, 1]), self.pick([1, 2])
        if self.shape[2] > 2:
            bounds = (self.constant([number]) for number in (start, -1, 2, step))
            self.x = self.op("Slice", self.x, *bounds)
            self.shape[2] = len(range(start, self.shape[2] - 1, step))

    def squeeze(self):
        self.x = self.op("Mul", self.x, self.op("Sigmoid", self.op("GlobalAveragePool", self.x)))

    def linear(self, x, depth, width):
        return self.op("MatMul", x, self.weight(depth, depth, width))

    def normalize(self):
        self.x = self.op("LayerNormalization", self.x, self.weight(1, 16))

    def feed_forward(self):
        hidden = self.op("Relu", self.linear(self.x, 16, 96))
        self.x = self.op("Add", self.x, self.linear(hidden, 96, 16))

    def attend(self):
        heads = {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": self.pick([0, 1])}
        mixed = self.op("Attention", *(self.linear(self.x, 16, 64) for _ in range(3)), **heads)
        self.x = self.op("Add", self.x, self.linear(mixed, 64, 16))
