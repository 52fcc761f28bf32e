#!/usr/bin/env python3
"""Train or evaluate from a config file: the same as `dg-reid train`."""

import sys

from dg_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
