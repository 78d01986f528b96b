"""Draw the memory plan of a model's `@main` as an SVG file, such as the README's."""

import argparse
from pathlib import Path

import flowir
from flowir.memory.render import as_svg

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path)
parser.add_argument("picture", type=Path)
options = parser.parse_args()
report = flowir.compile(options.source).report()
options.picture.write_text(as_svg(report["functions"]["main"]), encoding="utf-8")
