"""PyTorch's layers give PyTorch's results."""

import torch
from layer_cases import INF, NAN, assert_cases_match, randn, spoiled
from torch.nn import functional as F

aten = torch.ops.aten
IMAGE, LARGER = randn(2, 4, 7, 6), randn(3, 4, 10, 9)
SPOILED = spoiled(IMAGE, NAN, INF, -INF)


def test_convolutions():
    def conv(function, x, *weight, bias=6, **options):
        return lambda *given: function(*given, **options), x, randn(*weight), randn(bias)

    cases = {
        "plain": conv(F.conv2d, SPOILED, 6, 4, 3, 2, stride=(2, 1), padding=1, dilation=(1, 2)),
        "grouped": conv(F.conv2d, IMAGE, 6, 2, 2, 4, groups=2, padding="same"),
        "depthwise": conv(F.conv1d, IMAGE[0, :, 0].half().float(), 4, 1, 3, bias=4, groups=4),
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
