#!/usr/bin/env bash
# Install FlowIR, then compile MiniLM from Hugging Face and embed sentences with it.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
.venv/bin/python examples/embed_sentences.py "$@"
