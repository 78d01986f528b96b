"""Time a language model as it reads and writes tokens, at each precision, beside llama.cpp.

python tools/benchmarks/decoding.py --folder=DIR [--llama-cpp=BIN]

The folder keeps the exported model, its compilations and llama.cpp's files for the next run.
"""

import argparse
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import llama_cpp_peer
import numpy as np
from scipy.special import log_softmax

import flowir
from flowir.runtime.profile import measure_peak

READ, WRITTEN, LONG_CONTEXT, MAX_LENGTH = 256, 64, 2000, 2304
BYTES_PER_WEIGHT = {"f32": 4, "bf16": 2, "int8": 1 + 2 / 32, "int4": 0.5 + 2 / 32}
PRECISIONS = tuple(BYTES_PER_WEIGHT)
STORY = "The lighthouse keeper had not spoken to anyone for a month when the letter arrived."


@cache
def pretrained(name: str) -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(name, dtype="float32")


def compiled(options: argparse.Namespace, precision: str) -> flowir.Executable:
    source = options.folder / f"{Path(options.model).name}.mlirbc"
    if not source.exists():
        module = flowir.from_causal_lm(pretrained(options.model), MAX_LENGTH)
        with source.open("wb") as file:
            module.operation.write_bytecode(file)
    folder = options.folder / "decoders"
    return flowir.compile(source, threads=options.threads, precision=precision, cache=folder)


def rates(model: flowir.Executable, repeat: int) -> list[float]:
    """Tokens a second: reading, writing after that, and writing after a long context."""
    tokens = np.random.default_rng(0).integers(100, 1000, (1, LONG_CONTEXT))

    def rate(start: flowir.State, calls: Sequence[np.ndarray]) -> float:
        times = []
        for _ in range(1 + repeat):
            state = start.copy()  # Its pages are mapped by now, as those of llama.cpp's cache are.
            began = time.perf_counter()
            for call in calls:
                model(call, state=state)
            times.append(time.perf_counter() - began)
        return sum(call.size for call in calls) / median(times[1:])

    state, singles = model.new_state(), np.split(tokens[:, :WRITTEN], WRITTEN, axis=1)
    found = [rate(state, [tokens[:, :READ]])]
    for context in (tokens[:, :READ], tokens[:, READ:]):
        model(context, state=state)
        found.append(rate(state, singles))
    return found


def exact_logits(name: str, tokens: list[int]) -> np.ndarray:
    import torch

    with torch.no_grad():
        return pretrained(name)(torch.tensor([tokens])).logits[0].numpy()


def story(options: argparse.Namespace) -> list[int]:
    """The text to compare on: `--text`, or else a story that the model samples from a seed."""
    import torch
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    path = options.text or options.folder / f"{Path(options.model).name}-story.txt"
    if not options.text and not path.exists():
        torch.manual_seed(0)
        start = tokenizer(STORY, return_tensors="pt")
        settings = {"do_sample": True, "temperature": 0.8, "min_length": READ, "max_length": READ}
        path.write_text(
            tokenizer.decode(pretrained(options.model).generate(**start, **settings)[0])
        )
    return tokenizer(path.read_text()).input_ids[:READ]


def greedy_agreement(name: str, model: flowir.Executable, prompt: list[int]) -> int:
    """How many of the tokens that `model` writes are transformers' first choice there too."""
    state, tokens, new = model.new_state(), list(prompt), prompt
    for _ in range(WRITTEN):
        new = [int(model(np.array([new]), state=state).argmax())]
        tokens += new
    return int((exact_logits(name, tokens[:-1])[-WRITTEN:].argmax(1) == tokens[-WRITTEN:]).sum())


def all_logits(model: flowir.Executable, tokens: list[int]) -> np.ndarray:
    state = model.new_state()
    return np.concatenate([model(np.array([[token]]), state=state) for token in tokens])


def divergence(exact: np.ndarray, other: np.ndarray) -> float:
    """The mean KL divergence of the next token's distribution."""
    p, q = (log_softmax(logits.astype(np.float64), -1) for logits in (exact, other))
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def bytes_per_token(name: str, model: flowir.Executable) -> float:
    """The weights of the products, each read once, and the part of the cache that is filled."""
    report = model.report()
    precisions = {row["layer"]: row["precision"] for row in report.get("layers", ())}
    weights = sum(
        layer.weight.numel() * BYTES_PER_WEIGHT[precisions.get(path, "f32")]
        for path, layer in pretrained(name).named_modules()
        if hasattr(layer, "out_features")
    )
    return weights + report["state_bytes"] * (READ + WRITTEN / 2) / MAX_LENGTH


def peer_of(options: argparse.Namespace, precision: str) -> llama_cpp_peer.Peer:
    stem, format = options.folder / Path(options.model).name, llama_cpp_peer.FORMATS[precision]
    peer = llama_cpp_peer.Peer(options.llama_cpp, stem, format, options.threads, options.repeat)
    peer.prepare(lambda: pretrained(options.model))
    return peer


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def measure_speed(options: argparse.Namespace) -> None:
    bandwidth = measure_peak(options.threads).bytes
    print(f"A copy in memory reads and writes {bandwidth / 1e9:.1f} GB/s in all.\n")
    columns = f"reading {READ}", f"writing {WRITTEN} after them", f"after {LONG_CONTEXT}"
    print_head("tokens a second", *columns, "GB/s, writing")
    for precision in options.precisions:
        model = compiled(options, precision)
        ours = rates(model, options.repeat)
        used = ours[1] * bytes_per_token(options.model, model)
        share = f"{used / 1e9:.1f} ({used / bandwidth:.0%})"
        print_row(f"FlowIR {precision}", *map(round, ours), share)
        if options.llama_cpp:
            peer = peer_of(options, precision)
            writing = (peer.rate(written=WRITTEN, context=n) for n in (READ, LONG_CONTEXT))
            theirs = [peer.rate(read=READ), *writing]
            print_row(f"llama.cpp {peer.format}", *map(round, theirs), "")
            print_row("time over llama.cpp's", *(f"{b / a:.2f}" for a, b in zip(ours, theirs)), "")


def measure_quality(options: argparse.Namespace) -> None:
    tokens = story(options)
    exact = exact_logits(options.model, tokens)
    print_head("engine", "KL from transformers in f32", f"same greedy tokens, of {WRITTEN}")
    for precision in options.precisions:
        model = compiled(options, precision)
        same = greedy_agreement(options.model, model, tokens[:32])
        print_row(
            f"FlowIR {precision}", f"{divergence(exact, all_logits(model, tokens)):.2g}", same
        )
        if options.llama_cpp and precision != "f32":
            peer = peer_of(options, precision)
            theirs = divergence(exact, peer.simulated(pretrained(options.model), tokens))
            print_row(f"llama.cpp {peer.format}, simulated", f"{theirs:.2g}", "")


def main() -> None:
    steps = {"speed": measure_speed, "quality": measure_quality}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for what can be reused")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--text", type=Path, help="for the KL divergence")
    parser.add_argument("--llama-cpp", type=Path, help="holds llama-bench and llama-quantize")
    parser.add_argument("--measure", nargs="*", choices=steps, default=steps, help="none compiles")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for precision in options.precisions:
        compiled(options, precision)
        if options.llama_cpp:
            peer_of(options, precision)
    for step in options.measure:
        steps[step](options)
        print()


if __name__ == "__main__":
    main()
