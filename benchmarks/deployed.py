"""The accuracy of an int8 export, and the false-match rate of a calibrated threshold, on unseen images."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import dg_plugins
from dg_plugins.data import select_data
from dg_plugins.data.records import get_identities, get_view, sample_names
from dg_plugins.data.selection import get_test_records
from dg_plugins.inference.calibration import calibrate_threshold
from dg_plugins.inference.calibration_file import PAIR_KINDS
from dg_plugins.inference.export import export_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", help="half of its identities calibrate, and the other half are measured")
    parser.add_argument("--root", default="reid-data")
    args = parser.parse_args()
    model = dg_plugins.load(args.model)
    cfg = dg_plugins.load_config(None, ["data.root", args.root, "data.targets", [args.source]])
    (target,) = select_data(cfg, training=False, trained_on=model.trained_on).targets.values()
    records = [record for record in get_test_records(target) if record.identity]
    calibration_identities = sample_names(identities := get_identities(records), len(identities) // 2, 0)
    calibration_records, test_records = (
        [record for record in records if (record.identity in calibration_identities) == side] for side in (True, False)
    )
    paths, ids = [record.path for record in test_records], np.array([record.identity for record in test_records])
    views = np.array([get_view(record) for record in test_records])
    print(f"Measured on {len(paths)} images of {len(set(ids))} identities")

    embeddings = model(paths)
    with tempfile.TemporaryDirectory() as directory:
        export_model(args.model, file := Path(directory, "int8.xml"), [record.path for record in calibration_records])
        for name, model_embeddings in {"float": embeddings, "int8": dg_plugins.load(file)(paths)}.items():
            scores = dg_plugins.evaluate(model_embeddings, model_embeddings, ids, ids, views, views)
            print(f"{name}: rank-1 {scores.cmc[0]:.1%}, mAP {scores.mAP:.1%}")
    similarities, is_impostor, is_same_view = embeddings @ embeddings.T, ids[:, None] != ids, views[:, None] == views
    for rate in (0.01, 0.001, 0.0001):
        calibration = calibrate_threshold(model, calibration_records, rate)
        for kind, mask in zip(PAIR_KINDS, (is_same_view, ~is_same_view)):
            is_match = similarities[is_impostor & mask] >= calibration.compute_operating_point(1, kind).threshold
            print(f"{kind} false-match rate for a target of {rate}: {is_match.mean():.5f}")
