"""torchreid's own tools on our models and data sets."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import REPO, write_site

import dg_plugins
from dg_plugins.host import torchreid


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    root = tmp_path_factory.mktemp("market")
    write_site(root / "market1501/bounding_box_train", "train", name="10{person}_c{camera}s1_{shot}.jpg")
    write_site(
        root / "market1501/bounding_box_test",
        "test",
        identity_count=15,
        shots=3,
        name="{person}_c{camera}s1_{shot}.jpg",
    )
    write_site(root / "market1501/query", "test", identity_count=15, shots=1, name="{person}_c{camera}s1_{shot}.jpg")
    return root


def build_host_datamanager(root, **options):
    return torchreid.data.ImageDataManager(
        str(root), "dg_market1501", height=32, width=16, workers=0, batch_size_train=16, **options
    )


@pytest.mark.parametrize(
    "options",
    [
        "",
        "dg.data.cameras_as_domains True dg.model.pooling gem dg.model.instance_norm 2"
        " dg.model.bn_neck False dg.test.flip True",
        "model.name dualbranch_tiny",
        "model.name striped_tiny dg.model.instance_norm 2",
    ],
)
def test_the_feature_extractor_and_stock_engine_reproduce_our_embeddings_and_scores(train, market, options):
    results = train("out", *options.split(), "data.targets", market / "market1501")
    extractor = torchreid.utils.FeatureExtractor(results["model_name"], "out/model.pth", (32, 16), device="cpu")
    paths = [str(path) for path in (market / "market1501/query").iterdir()]
    np.testing.assert_allclose(extractor(paths), dg_plugins.load("out/model.pth")(paths), atol=1e-3)
    data = build_host_datamanager(market)
    engine = torchreid.engine.ImageSoftmaxEngine(data, extractor.model, None, use_gpu=False)
    scores = engine._evaluate("", *data.test_loader["dg_market1501"].values())
    assert scores == pytest.approx((results["mean"]["rank1"], results["mean"]["mAP"]), abs=1e-3)


@pytest.mark.parametrize("loss", ["softmax", "triplet"])
@pytest.mark.parametrize("name", ["dualbranch_tiny", "striped_tiny"])
def test_models_of_several_embeddings_train_under_the_stock_engines(market, name, loss):
    model = torchreid.models.build_model(name, 8, loss, pretrained=False)
    before = [parameter.clone() for parameter in model.parameters()]
    engine = getattr(torchreid.engine, f"Image{loss.title()}Engine")
    optimizer = torchreid.optim.build_optimizer(model, weight_decay=0)
    engine(
        build_host_datamanager(market),
        model,
        optimizer,
        scheduler=torchreid.optim.build_lr_scheduler(optimizer),
        use_gpu=False,
    ).run(max_epoch=1)
    assert not any(map(torch.equal, before, model.parameters()))


def test_loaded_model_with_an_empty_bank_warns_and_embeds_without_do_test():
    model, images = torchreid.models.build_model("dccdn_tiny", 8, pretrained=False).eval(), torch.randn(2, 3, 32, 16)
    model.load_state_dict(model.state_dict())
    with pytest.warns(UserWarning, match="bank is empty"):
        torch.testing.assert_close(model(images), torch.nn.functional.normalize(model.forward_features(images)[0]))


def test_a_dataset_registered_with_torchreid_is_a_source_and_a_target(train, root):
    class HostDataset(torchreid.data.ImageDataset):
        def __init__(self, root="", **options):
            train, test = (
                [(f"{root}/{site}/{name}", int(name[:4]) - 1, int(name[6])) for name in os.listdir(f"{root}/{site}")]
                for site in "ac"
            )
            super().__init__(train, test[:10], test, **options)

    torchreid.data.register_image_dataset("host_dataset", HostDataset)
    scores = train("out", "data.sources", "[host_dataset, b]", "data.targets", "host_dataset")["targets"][
        "host_dataset"
    ]
    assert (scores["queries"], scores["gallery"], torch.load("out/model.pth")["num_classes"]) == (10, 96, 16)


@pytest.mark.parametrize("layout", ["installed", "upstream"])
def test_upstreams_scripts_run_unchanged(upstream, train, market, cli_command, tmp_path, layout):
    results = train("runs/one", "data.targets", market / "market1501")
    if layout == "upstream":
        shutil.copytree(upstream / "torchreid", tmp_path / "clone/torchreid")
    paths = os.pathsep.join([str(tmp_path / "clone"), os.environ.get("PYTHONPATH", "")])

    def run_script(script, *arguments):
        environment = os.environ | {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
        process = subprocess.run(
            [*cli_command, "host", upstream / script, *arguments], capture_output=True, text=True, env=environment
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    name, expected = results["model_name"], f"mAP: {results['mean']['mAP']:.1%}"
    model = (
        f"model.name {name} model.pretrained False model.load_weights runs/one/model.pth data.height 32 data.width 16"
    )
    data = ["-s", "dg_market1501", "-t", "dg_market1501", "--root", market]
    assert expected in run_script(
        "scripts/main.py", *data, *model.split(), "test.evaluate", "True", "data.workers", "0"
    )
    assert re.search(rf"mAP: {100 * results['mean']['mAP']:.1f}", run_script("tools/parse_test_res.py", "runs"))
    run_script(
        "tools/visualize_actmap.py",
        "--root",
        market,
        "-d",
        "dg_market1501",
        "-m",
        name,
        "--weights",
        "runs/one/model.pth",
    )
    assert len(list(tmp_path.glob("log/actmap_dg_market1501/*.jpg"))) == 30

    training = "model.name dccdn_tiny data.height 64 data.width 32 data.workers 1 train.max_epoch 1 train.batch_size 8"
    run_script("scripts/main.py", *data, *training.split(), "data.save_dir", "host_run")
    seen_domains = torch.load("host_run/model/model.pth.tar-1")["state_dict"]["neck.seen"]
    assert len(seen_domains) > 1 and seen_domains.all()


def test_the_plain_torchreid_example_learns():
    process = subprocess.run(
        [sys.executable, REPO / "examples/plain_torchreid.py", "3"], capture_output=True, text=True
    )
    assert float(re.findall(r"Rank-1 +: ([\d.]+)%", process.stdout)[-1]) > 5, process.stderr  # Chance is 1%.
