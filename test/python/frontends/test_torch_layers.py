"""PyTorch's layers give PyTorch's results."""

from functools import partial

import numpy as np
import torch
from layer_cases import INF, NAN, assert_cases_match, randn, spoiled
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F

import flowir

aten = torch.ops.aten
IMAGE, LARGER = randn(2, 4, 7, 6), randn(3, 4, 10, 9)
SPOILED = spoiled(IMAGE, NAN, INF, -INF)


def _depthwise_and_grouped(x, filters):
    """In between, the channels are innermost."""
    x = F.conv2d(F.conv2d(x, filters), filters[:, :1], padding=1, groups=24)
    return F.conv2d(F.conv2d(F.avg_pool2d(x, 2, 1), filters, groups=8), filters.transpose(0, 1))


def test_convolutions():
    def conv(function, x, *weight, bias=6, **options):
        return lambda *given: function(*given, **options), x, randn(*weight), randn(bias)

    cases = {
        "plain": conv(F.conv2d, SPOILED, 6, 4, 3, 2, stride=(2, 1), padding=1, dilation=(1, 2)),
        "grouped": conv(F.conv2d, IMAGE, 6, 2, 2, 4, groups=2, padding="same"),
        "depthwise": conv(F.conv1d, IMAGE[0, :, 0].half().float(), 4, 1, 3, bias=4, groups=4),
        "odd channels": (_depthwise_and_grouped, randn(1, 3, 9, 8), randn(24, 3, 3, 3) / 9),
        "no images": conv(F.conv3d, randn(0, 2, 3, 3, 3), 6, 2, 2, 2, 2),
        "transposed": conv(
            F.conv_transpose2d, IMAGE, 4, 3, 3, 4, groups=2, stride=2, padding=1, output_padding=1
        ),
        "with gaps": conv(F.conv_transpose1d, randn(2, 4, 5), 4, 6, 2, stride=4, dilation=2),
        "half": (F.conv1d, torch.ones(1, 4096, 1).half(), torch.ones(2, 4096, 1).half()),
        "columns": (lambda x: F.fold(F.unfold(x, 2, 2, 1, 2), x.shape[2:], 2, 2, 1, 2), IMAGE),
    }
    assert_cases_match(cases, {n: (LARGER, *cases[n][2:]) for n in ("plain", "transposed")})


def test_pools():
    cases = {
        "max": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), SPOILED),
        "dilated": (lambda x: F.max_pool1d(x[0], 2, 1, 1, 3), SPOILED),
        "mean": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), SPOILED),
        "padding counts": (lambda x: F.avg_pool3d(x, 3, 2, 1, True), IMAGE),
        "one wide window": (lambda x: F.avg_pool2d(x, 50, 50, 1, True), IMAGE),
        "one dilated window": (lambda x: F.max_pool2d(x, 9, 30, 2, 3, True), IMAGE),
        "half": (lambda x: F.avg_pool2d(x, 4), torch.full((1, 1, 4, 4), 6e4).half()),
        "adaptive": (lambda x: F.adaptive_avg_pool2d(x, (3, 8)), SPOILED),
        "adaptive max": (lambda x: F.adaptive_max_pool2d(x, (4, 2), True), SPOILED),
        "unpool": (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), IMAGE),
        "fractional": (
            lambda x, samples: aten.fractional_max_pool2d(x, [2, 2], [4, 3], samples),
            *(IMAGE, randn(2, 4, 2).sigmoid()),
        ),
    }
    assert_cases_match(cases, dict.fromkeys(["max", "mean", "adaptive", "adaptive max"], [LARGER]))


def test_norms():
    four, six, masked = randn(4), randn(6), torch.tensor([[-INF, -INF], [0, -INF], [INF, 1]])
    cases = {
        "softmax": (lambda x: (x.softmax(1), x.log_softmax(-1)), masked),
        "of a number": (lambda x: x.softmax(0), torch.tensor(2.0)),
        "of nothing": (lambda x: x.softmax(1), randn(3, 0)),
        "layer": (lambda x, w: F.layer_norm(x, [6], w, w), SPOILED, six),
        "far from zero": (lambda x: F.layer_norm(x, [2]), torch.tensor([[4096.0, 4098]])),
        "rms": (lambda x, w: F.rms_norm(x, [6], w), (IMAGE * 1e4).half(), six.half()),
        "group": (lambda x, w: F.group_norm(x, 2, w, w), IMAGE, four),
        "instance": (lambda x, w: F.instance_norm(x, weight=w), IMAGE, four),
        "batch": (lambda x, w: F.batch_norm(x, w, w.abs(), w, w), SPOILED, four),
        "of this batch": (lambda x: F.batch_norm(x, None, None, training=True), IMAGE),
    }
    assert_cases_match(cases, {"group": (LARGER, four)})


def test_attention():
    def attend(**options):
        return lambda *given: F.scaled_dot_product_attention(*given, **options)

    q, k, v = randn(2, 4, 5, 8), randn(2, 2, 7, 8), randn(2, 2, 7, 3)
    hides_a_row = (randn(5, 7) > 0) & (torch.arange(5) != 2)[:, None]
    cases = {
        "shared heads": (attend(is_causal=True, enable_gqa=True), q, k, v),
        "masked": (attend(scale=0.7), q[:, :2], k, v, hides_a_row),
        "biased": (attend(), q[0, :2], k, v, randn(2, 1, 7)),
        "no keys": (attend(), q[:, :2], k[:, :, :0], v[:, :, :0]),
    }
    grown = {"shared heads": (randn(3, 4, 9, 6), randn(3, 2, 4, 6), randn(3, 2, 4, 3))}
    assert_cases_match(cases, grown)


def test_resizing():
    def resized(x=IMAGE, **options):
        return lambda x: F.interpolate(x, **options), x

    cases = {
        "doubled": resized(SPOILED, scale_factor=2),
        "nearest": resized(IMAGE.abs().byte(), scale_factor=(1.1, 1.7)),
        "exact": resized(IMAGE[0], size=11, mode="nearest-exact"),
        "linear": resized(scale_factor=(0.6, 1.7), mode="bilinear"),
        "corners": resized(IMAGE[None], size=(4, 1, 9), mode="trilinear", align_corners=True),
        "cubic": resized(size=(9, 4), mode="bicubic"),
        "antialias": resized(size=(3, 8), mode="bicubic", antialias=True),
    }
    assert_cases_match(cases, dict.fromkeys(["doubled", "antialias"], [LARGER]))


def test_sampling_on_a_grid():
    def sampled(mode, outside, corners):
        return lambda x, grid: F.grid_sample(x, grid, mode, outside, corners), IMAGE, grid

    grid = randn(2, 3, 5, 2) * 1.5
    cases = {
        "linear": sampled("bilinear", "zeros", False),
        "nearest": sampled("nearest", "border", True),
        "cubic": sampled("bicubic", "reflection", False),
        "affine": (lambda theta: F.affine_grid(theta, [2, 1, 3, 4], False), randn(2, 2, 3)),
    }
    assert_cases_match(cases)


def test_embedding_bags():
    def bagged(mode, *weights, **options):
        def bag(table, indices, offsets, weights=None):
            given = {"mode": mode, "per_sample_weights": weights, **options}
            return F.embedding_bag(indices, table, offsets, **given)

        indices, offsets = torch.tensor([1, 4, 2, 2, 0, 4, 3]), torch.tensor([0, 3, 3, 7])
        return bag, spoiled(randn(5, 3), NAN, INF), indices, offsets, *weights

    cases = {
        "sum": bagged("sum", randn(7), include_last_offset=True),
        "mean": bagged("mean", padding_idx=-1),
        "max": bagged("max", padding_idx=1),
    }
    assert_cases_match(cases)


def test_fourier_transforms():
    def there_and_back(x, window):
        spectra = torch.stft(x, 16, 4, 12, window, return_complex=True)
        return torch.view_as_real(spectra), torch.istft(spectra * 2, 16, 4, 12, window)

    cases = {
        "split": (lambda x: torch.view_as_real(torch.fft.rfft(x, norm="ortho")), randn(2, 150)),
        "planes": (lambda x: torch.fft.irfft2(torch.fft.fft2(x), (5, 7)), IMAGE[0]),
        "any length": (lambda x: torch.fft.ifft(x).imag, randn(3, 5)),
        "frames": (there_and_back, randn(2, 50), torch.hann_window(12)),
    }
    assert_cases_match(cases, {"any length": [randn(3, 11)]})


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True, proj_size=2)
        self.gru = torch.nn.GRU(4, 3)
        self.rnn = torch.nn.RNN(3, 2, nonlinearity="relu", bias=False)

    def forward(self, x):
        y, (h, c) = self.lstm(x)
        z, last = self.gru(y.transpose(0, 1))
        return *self.rnn(z), h, c, last


@torch.no_grad()
def test_recurrent_layers_are_loops_of_any_length():
    torch.manual_seed(0)
    model, sizes = Recurrent().eval(), {0: torch.export.Dim("batch"), 1: torch.export.Dim("time")}
    executable = flowir.compile(flowir.from_torch(model, (randn(2, 4, 3),), (sizes,)))
    for ours, theirs in zip(executable(randn(3, 9, 3)), model(randn(3, 9, 3)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)


def test_gradients():
    def gradients(function, *inputs):
        def backward(*given):
            given = [x.detach().requires_grad_() for x in given]
            y = function(*given)
            return torch.autograd.grad(y, given, y.detach().cos())

        return make_fx(backward)(*inputs), *inputs

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    weight, options = randn(4, 2, 3, 2), {"stride": 2, "padding": (1, 0), "groups": 2}
    cases = {
        "conv": gradients(partial(F.conv2d, **options), IMAGE, weight, randn(4)),
        "transposed": gradients(partial(F.conv_transpose2d, **options), IMAGE, weight),
        "max": gradients(lambda x: F.max_pool2d(x, 3, 2), IMAGE),
        "mean": gradients(lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
        "adaptive": gradients(lambda x: F.adaptive_avg_pool2d(x, (3, 8)), IMAGE),
        "resize": gradients(lambda x: F.interpolate(x, (4, 9), mode="bilinear"), IMAGE),
        "norm": gradients(lambda x, w: F.layer_norm(x, [6], w), IMAGE, randn(6)),
        "attention": gradients(attend, IMAGE, randn(2, 2, 5, 6), randn(2, 2, 5, 6).cos()),
    }
    assert_cases_match(cases)
