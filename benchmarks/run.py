"""Every table of speed, and of quality beside the peers, in one run: about 15 minutes of one core."""

import argparse
from pathlib import Path

import live
import sizes
import source_models
import whole_file


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="holds speech/ (or talk/), music/ and noise/")
    parser.add_argument("--gtcrn", metavar="FILE", help="gtcrn_simple.onnx, from GTCRN's authors")
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="default: all")
    args = parser.parse_args()
    tables = {
        "live": lambda corpus: live.quality(corpus, args.gtcrn),
        "blocks": live.blocks,
        "daemon": lambda _: live.paced(),
        **whole_file.TABLES,
        **source_models.TABLES,
        **sizes.TABLES,
    }
    if unknown := set(args.tables or ()) - set(tables):
        parser.error(f"no table is called {', '.join(unknown)}: choose from {', '.join(tables)}")
    for name in args.tables or tables:
        print(f"## {name}\n\n{whole_file.markdown(list(tables[name](args.corpus)))}", flush=True)


if __name__ == "__main__":
    main()
