"""A data set: a list of records, or a Split of them.

dg-reid train --plugin examples/dataset.py --config-file DG/demo data.targets my_site dg.my_site.folder site
"""

from pathlib import Path

from yacs.config import CfgNode

import dg_plugins


@dg_plugins.DATASET_REGISTRY.register(keys={"folder": "site"})
def my_site(cfg: CfgNode) -> list[dg_plugins.Record]:
    """Files named `<identity>_<camera>_<anything>.png`."""
    paths = sorted(Path(cfg.data.root, cfg.dg.my_site.folder).glob("*.png"))
    return [dg_plugins.Record(str(path), *path.stem.split("_")[:2]) for path in paths]
