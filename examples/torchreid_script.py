"""A torchreid script that trains DCCDN on the generated data: python examples/torchreid_script.py [EPOCHS]"""

import sys

import torchreid

import dg_plugins

if __name__ == "__main__":
    max_epoch = int(sys.argv[1]) if sys.argv[1:] else 5
    datamanager = torchreid.data.ImageDataManager(
        sources=["dg_demo_street", "dg_demo_mall"], targets="dg_demo_unseen", height=64, width=32, workers=0
    )
    model = torchreid.models.build_model("dccdn_tiny_layer1", datamanager.num_train_pids)
    optimizer = torchreid.optim.build_optimizer(model, optim="sgd", lr=0.05)
    scheduler = torchreid.optim.build_lr_scheduler(optimizer, lr_scheduler="cosine", max_epoch=max_epoch)
    engine = dg_plugins.build_engine("dccdn", datamanager, model, optimizer, scheduler)  # Was ImageSoftmaxEngine(...)
    engine.run(save_dir="log/torchreid_script", max_epoch=max_epoch, dist_metric="cosine")
