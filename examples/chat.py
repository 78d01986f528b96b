"""Chat with SmolLM2. Each line that you type is a turn, and the answer streams out.

The first run needs flowir[torch] and transformers, downloads the model (270 MB) from Hugging Face
and compiles it. Later runs load the artifact, and import neither PyTorch nor MLIR.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import flowir

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_LENGTH = 2048


def build(folder, precision):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    # What the chat template puts before the first question, after a question and after an answer.
    turns = [{"role": role, "content": "\0"} for role in ("user", "assistant", "user")]
    glue = tokenizer.apply_chat_template(turns, tokenize=False).split("\0")[:3]
    (folder / "template.json").write_text(json.dumps([*glue, tokenizer.eos_token_id]))

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    source = flowir.from_causal_lm(model, MAX_LENGTH)
    flowir.compile(source, precision=precision).save(folder / f"{precision}.flowir")


def sample(logits, temperature, random, top=40):
    if temperature == 0:
        return int(logits.argmax())
    likely = np.argpartition(logits, -top)[-top:]
    return int(likely[np.argmax(logits[likely] / temperature + random.gumbel(size=top))])


class Conversation:
    """The state holds all that was said, so a turn reads only its own tokens."""

    def __init__(self, folder, precision):
        self.model = flowir.load(folder / f"{precision}.flowir")
        self.state = self.model.new_state()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        *glue, self.end = json.loads((folder / "template.json").read_text())
        self.before, self.after_question, self.after_answer = map(self.encode, glue)
        self.tokenizer.encode_special_tokens = True  # What the user types is only text.

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def read(self, tokens):
        return self.model(np.array([tokens]), state=self.state)[0]

    def answer(self, question, choose, most_tokens):
        """Yield the answer in pieces."""
        logits = self.read([*self.before, *self.encode(question), *self.after_question])
        self.before, stream = self.after_answer, DecodeStream(skip_special_tokens=True)
        for _ in range(most_tokens):
            if (token := choose(logits)) == self.end:
                return
            yield stream.step(self.tokenizer, token) or ""
            logits = self.read([token])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="int8", choices=["f32", "bf16", "int8", "int4"])
    parser.add_argument("--temperature", type=float, default=0.3, help="0 is greedy")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--most-tokens", type=int, default=256, help="in one answer")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache" / "flowir-chat")
    options = parser.parse_args()
    if not (options.folder / f"{options.precision}.flowir").exists():
        build(options.folder, options.precision)

    conversation = Conversation(options.folder, options.precision)
    random = np.random.default_rng(options.seed)

    def choose(logits):
        return sample(logits, options.temperature, random)

    try:
        while True:
            question = input("> " if sys.stdin.isatty() else "")
            for piece in conversation.answer(question, choose, options.most_tokens):
                print(piece, end="", flush=True)
            print()
    except (EOFError, KeyboardInterrupt):
        pass
    except flowir.ExecutionError as error:
        sys.exit(f"\n{error}")


if __name__ == "__main__":
    main()
