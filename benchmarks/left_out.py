"""Write ROOT/market_one.csv for `DG/open/parts`: the first Market-1501 training image of each identity and camera."""

import argparse
import csv
import io
import os
from pathlib import Path

import dg_plugins
from dg_plugins.data import select_data
from dg_plugins.utils.files import write_atomically

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    root = parser.parse_args().root
    cfg = dg_plugins.load_config(None, ["data.root", root, "data.sources", "market1501", "data.targets", "[]"])
    records = sorted(select_data(cfg).sources["market1501"].train, reverse=True)
    first = {(record.identity, record.camera): os.path.relpath(record.path, root) for record in records}
    text = io.StringIO()
    csv.writer(text).writerows([("path", "identity", "camera"), *sorted((v, *k) for k, v in first.items())])
    write_atomically(Path(root, "market_one.csv"), text.getvalue().encode())
    print(f"Listed {len(first)} images")
