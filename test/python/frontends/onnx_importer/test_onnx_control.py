"""If, Loop, Scan and sequences, against ONNX Runtime."""

import numpy as np
from onnx_models import check, floats


def test_branches_read_outer_values_and_differ_in_size():
    nodes = """
        y = If(flag) <
            then_branch = a () => (float[?, 3] joined) { joined = Concat<axis=0>(x, w) },
            else_branch = b () => (float[?, 3] inner) {
                total = ReduceSum<keepdims=0>(x)
                positive = Greater(total, zero)
                inner = If(positive) <
                    then_branch = c () => (float[?, 3] negated) { negated = Neg(x) },
                    else_branch = d () => (float[?, 3] same) { same = Identity(w) }>
            }>
    """
    x = np.abs(floats(4, 3))
    runs = [{"flag": True, "x": x}, {"flag": False, "x": x[:1]}, {"flag": False, "x": -x}]
    check(nodes, *runs, weights={"w": floats(2, 3), "zero": np.float32(0)})


def test_a_loop_stops_early_grows_what_it_carries_and_stacks():
    nodes = """
        y0, y1, y2 = Loop(trips, starts, x, x) <body = step
            (int64 trip, bool before, float[2] value, float[?] all)
            => (bool again, float[2] doubled, float[?] longer, float[2] row) {
                doubled = Add(value, value)
                longer = Concat<axis=0>(all, doubled)
                number = Cast<to=1>(trip)
                row = Add(doubled, number)
                top = ReduceMax<keepdims=0>(doubled)
                again = Less(top, limit)
            }>
    """
    x, weights = np.float32([1, -3]), {"limit": np.float32(1000)}
    runs = [{"trips": trips, "starts": True, "x": x} for trips in (1, 3, 2**63 - 1)]
    executable = check(nodes, *runs, weights=weights)
    for trips, starts in ((0, True), (5, False), (-1, True)):
        last, all, rows = executable(np.int64(trips), np.bool_(starts), x)
        assert (last.tolist(), all.tolist(), rows.shape) == ([1, -3], [1, -3], (0, 2))


def test_a_scan_with_axes_and_directions():
    nodes = """
        y0, y1 = Scan(state, a, b) <
            num_scan_inputs=2, scan_input_axes=[1, 0], scan_input_directions=[1, 0],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = step (float[3] old, float[3] p, float[3] q) => (float[3] new, float[3] out) {
                scaled = Mul(old, p)
                new = Add(scaled, q)
                out = Neg(new)
            }>
    """
    check(nodes, *({"state": floats(3), "a": floats(3, n), "b": floats(n, 3)} for n in (1, 5)))


def test_sequences_inside_a_model():
    nodes = """
        parts = SplitToSequence<axis=1, keepdims=0>(x)
        y0 = SequenceAt(parts, position)
        fewer = SequenceErase(parts, first)
        more = SequenceInsert(fewer, y0)
        y1 = ConcatFromSequence<axis=0, new_axis=1>(more)
        y2 = SequenceLength(fewer)
    """
    runs = [{"x": floats(n, 3), "position": position} for n, position in ((2, -1), (4, 1))]
    check(nodes, *runs, weights={"first": 0})
