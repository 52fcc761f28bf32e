import shutil

import pytest
from helpers import write_images, write_site
from torch.utils.data import ConcatDataset, DataLoader

from dg_plugins import DATASET_REGISTRY, Record, Split, UserError, host, load_config
from dg_plugins.data import select_data
from dg_plugins.host import torchreid


def build_manager(root, sources, targets=None, **options):
    return torchreid.data.ImageDataManager(
        str(root), sources, targets, height=32, width=16, workers=0, batch_size_train=8, use_gpu=False, **options
    )


def get_paths(items):
    return [item[0] for item in items]


@pytest.mark.parametrize(("sources", "targets"), [(["a", "b"], ["c"]), (["c"], None), (["a", "c"], ["c"])])
def test_manager_selects_the_same_images_as_train(root, sources, targets):
    registered = dict(host.DATASETS)
    manager = build_manager(root, sources, targets)
    cfg = load_config(None, ["data.root", root, "data.sources", sources, "data.targets", targets or sources])
    selection = select_data(cfg)
    expected = [record.path for source in selection.sources.values() for record in source.train]
    assert get_paths(manager.train_loader.dataset.train) == expected
    assert manager.num_train_pids == len(expected) // 4
    assert get_paths(manager.test_dataset["c"]["query"]) == get_paths(selection.targets["c"].splits[0].query)
    assert registered == host.DATASETS


def test_host_engine_scores_a_csv_file_as_train_does(train, root, tmp_path):
    rows = [f"{path},{path.name[:4]},{path.name[6]}\n" for path in sorted((root / "c").iterdir())]
    (file := tmp_path / "labels.csv").write_text("".join(["path,identity,camera\n", *rows]))
    results = train("out", "data.targets", [file], "train.max_epoch", 1)
    model = torchreid.utils.FeatureExtractor(results["model_name"], "out/model.pth", (32, 16), device="cpu").model
    manager = build_manager(root, "a", file)
    engine = torchreid.engine.ImageSoftmaxEngine(manager, model, None, use_gpu=False)
    scores = engine._evaluate("", *manager.test_loader[str(file)].values(), dist_metric="cosine")
    assert scores == pytest.approx((results["mean"]["rank1"], results["mean"]["mAP"]), abs=1e-3)


def test_copies_get_one_camid(tmp_path):
    site = write_images(tmp_path / "site", [f"{name}/{index}.png" for name in "ab" for index in range(2)])
    shutil.copy(site / "a/0.png", site / "a/0 - Copy.png")
    write_images(tmp_path / "source", [f"{name}/0.png" for name in "xy"])
    camids = [item[2] for item in build_manager(tmp_path, "source", "site").test_dataset["site"]["gallery"]]
    assert camids == [0, 0, 1, 2, 3]


def test_manager_rejects_leaks_and_missing_paths(tmp_path):
    for name in ("train", "test"):
        write_site(tmp_path / "site" / name, name, identity_count=2)
    with pytest.raises(UserError, match="both its training and its test"):
        build_manager(tmp_path, "site/train", "site/test")
    with pytest.raises(UserError, match=r"absent\.csv is missing"):
        build_manager(tmp_path, "absent.csv")


def test_datasets_load_in_a_forkserver_worker(root):
    DATASET_REGISTRY.register("unknown_to_worker")(
        lambda cfg: [Record(path, path.name[:4], path.name[6]) for path in sorted((root / "b").iterdir())]
    )
    datasets = [
        build_manager(root, sources, "c" if len(sources) > 1 else None).train_loader.dataset
        for sources in (["dg_unknown_to_worker"], ["a", "b"])
    ]
    loader = DataLoader(ConcatDataset(datasets), 256, num_workers=1, multiprocessing_context="forkserver")
    (batch,) = loader
    assert batch["impath"] == get_paths(datasets[0].train + datasets[1].train)


def test_combined_sources_keep_k_tfm(root):
    assert len(build_manager(root, ["a", "b"], "c", k_tfm=2).train_loader.dataset[0]["img"]) == 2


def test_registered_target_without_valid_match_is_rejected_by_the_manager(root):
    records = [Record(path, path.name[:4], path.name[:4]) for path in sorted((root / "a").iterdir())]
    DATASET_REGISTRY.register("one_camera_each")(lambda cfg: Split(records[:16], records[16:], records[16:]))
    with pytest.raises(UserError, match="one_camera_each cannot be scored"):
        build_manager(root, "dg_one_camera_each")


def test_host_target_without_valid_match_is_rejected_before_training(root):
    class DummyCamera(torchreid.data.ImageDataset):
        def __init__(self, **options):
            items = [(str(path), int(path.name[:4]) - 1, 0) for path in sorted((root / "a").iterdir())]
            super().__init__(items[:16], items[16:], items[16:], **options)

    torchreid.data.register_image_dataset("dummy_camera", DummyCamera)
    model = torchreid.models.build_model("baseline_tiny", 4, pretrained=False)
    engine = torchreid.engine.ImageSoftmaxEngine(build_manager(root, "dummy_camera"), model, None, use_gpu=False)
    engine.train = lambda **_: pytest.fail("training started")
    with pytest.raises(UserError, match="dummy_camera cannot be scored"):
        engine.run(max_epoch=1)
