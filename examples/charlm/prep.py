"""Joins text files into one corpus of lower-case letters, spaces, commas and full stops."""

import argparse
import re
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("sources", type=Path, nargs="+")
    args = parser.parse_args()
    text = " ".join(source.read_text(encoding="utf-8") for source in args.sources)
    text = re.sub(r"[^a-z.,]+", " ", text.lower())
    args.corpus.write_text(text)
    print(f"{len(text)} characters from {len(args.sources)} files")


if __name__ == "__main__":
    main()
