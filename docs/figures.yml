# Every table of results.md and speed.md, which give the methods. `make docs` renders them, and plots those with a `legend`.
open_protocol:
  legend: "Open protocol"
  columns: ["Config", "Epochs", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["`resnet18` loaded by name, untrained, at 256x128", 0, 5.2, 7.4, 3.7, 30.5, 11.7, 17.7]
    - ["`DG/open/baseline`", 4, 23.5, 10.4, 11.1, 45.0, 22.5, 30.6]
    - ["`DG/open/dccdn`", 4, 29.0, 20.5, 19.0, 56.5, 31.3, 40.9]
    - ["the same with `dg.model.neck_stage 2 dg.dccd.eps 0.001 dg.dccd.separate_bn True`", 4, 24.9, 18.6, 11.7, 47.2, 25.6, 35.8]
    - ["those weights, `dg.test.do_test exact`", null, 25.2, 18.0, 12.0, 46.8, 25.5, 35.8]
    - ["no adversary: `DG/open/dccdn` with `dg.adversary.loss none dg.adversary.hidden_width 0`", 4, 28.1, 24.8, 16.6, 50.7, 30.0, 39.5]
    - ["`DG/open/best`", 10, 34.4, 42.1, 27.0, 65.5, 42.3, 51.5]
    - ["the same weights, `dg.test.camera_centring True`, which uses the targets' unlabelled images", null, 35.6, 44.3, 29.6, 68.0, 44.4, 54.0]
    - ["the same recipe with `train.max_epoch 8`, in float32", 8, 34.1, 40.0, 26.7, 64.8, 41.4, 50.7]
    - ["`DG/open/clip`: CLIP's ViT-B/16", 2, 47.0, 51.1, 25.2, 66.2, 47.4, 57.0]
    - ["`DG/open/torchreid/resnet50`: torchreid's recipe, on ResNet-50 from ImageNet", 3.8, 21.3, 7.7, 11.7, 44.5, 21.3, 29.0]
    - ["`DG/open/torchreid/osnet_ain`: torchreid's recipe, on OSNet-AIN from random weights", 6.7, 14.4, 20.0, 15.2, 38.3, 22.0, 32.0]
main_config:
  legend: "Main config"
  columns: ["Config", "seeds", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["`DG/baseline_r50`", 1, 26.0, 12.8, 11.3, 50.0, 25.0, 33.3]
    - ["`DG/dccdn_r50`", 1, 27.0, 26.4, 19.4, 55.2, 32.0, 42.0]
main_config_resnet18:
  legend: "Main config, ResNet-18"
  columns: ["Config", "seeds", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["`DG/baseline_r50`", 1, 17.4, 9.8, 8.6, 40.7, 19.1, 27.4]
    - ["`DG/dccdn_r50`", 1, 20.0, 21.8, 10.3, 40.5, 23.1, 33.1]
main_left_out:
  columns: ["Model", "Backbone's learning rate", "`dg.dccd.eps`", "rank-1", "mAP"]
  rows:
    - ["DCCDN", 0.05, 0.1, 14.9, 10.9]
    - ["DCCDN", 0.005, 0.001, 15.1, 11.3]
    - ["DCCDN, as shipped", 0.005, 0.1, 17.9, 12.8]
    - ["the baseline, as shipped", 0.005, null, 19.5, 13.2]
methods:
  legend: "Equal steps"
  columns: ["Config", "Method", "seeds", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["`baseline`", "cross-entropy alone", 3, 23.1, 11.2, 11.5, 41.7, "21.9 +-0.2", 30.2]
    - ["`mixstyle`", "MixStyle", 1, 23.4, 15.0, 13.4, 41.0, 23.2, 32.3]
    - ["`ibn`", "IBN-Net-a", 1, 22.5, 13.5, 11.8, 45.5, 23.3, 32.2]
    - ["`dsu`", "DSU", 1, 24.6, 14.0, 18.8, 43.3, 25.2, 34.9]
    - ["`8_dual_cane`", "ADIN: three epochs and one round", 1, 26.1, 17.8, 15.1, 48.2, 26.8, 35.2]
    - ["`bau`", "BAU", 1, 22.2, 22.5, 13.1, 49.7, 26.9, 36.1]
    - ["`dccdn`", "DCCDN, with the neck after layer 1", 3, 25.3, 21.9, 15.6, 50.9, "28.4 +-0.7", 38.7]
dccdn_ablation:
  legend: "DCCDN's ablation"
  columns: ["Row", "Objective", "seeds", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["`ce_adv`", "CE + adversarial, with `dg.dccd.gamma 0.25 dg.adversary.hidden_width 512`", 1, 22.1, 10.0, 10.8, 40.7, 20.9, 28.7]
    - ["`ce_restyled`", "CE + CE*", 1, 21.7, 12.7, 11.8, 44.0, 22.6, 30.6]
    - ["`ce_restyled_adv`", "CE + CE* + adversarial*", 3, 23.3, 8.7, 11.1, 39.9, "20.8 +-0.8", 29.2]
    - ["`ce_restyled_dotest`", "CE + CE* + do-test", 1, 24.7, 19.9, 13.1, 44.0, 25.4, 35.7]
    - ["`full`", "all: DCCDN", 3, 23.3, 22.5, 14.1, 41.3, "25.3 +-1.0", 35.6]
    - ["`layer3`", "all, with the neck after layer 3", 1, 22.9, 13.1, 13.8, 43.3, 23.3, 32.6]
dccdn_adversary:
  columns: ["Adversary", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP", "Discriminator's loss / chance"]
  rows:
    - ["none: `dg.adversary.loss none`", 26.2, 20.7, 13.0, 48.8, 27.2, 38.3, null]
    - ["the paper's", 26.1, 21.2, 14.7, 50.7, 28.2, 38.5, "1.093 / 1.099"]
    - ["with `dg.data.cameras_as_domains True`", 26.9, 24.5, 16.0, 46.0, 28.4, 37.8, "2.264 / 2.303"]
    - ["with `dg.adversary.lr_mult 0.1`", 26.2, 20.0, 17.6, 49.3, 28.3, 38.3, "1.097 / 1.099"]
dccdn_left_out:
  columns: ["ResNet-18, two epochs, one seed", "`dg.dccd.eps`", "rank-1", "mAP"]
  rows:
    - ["the baseline", null, 18.8, 12.4]
    - ["layer 2", 0.001, 17.7, 12.6]
    - ["layer 2", 0.1, 19.2, 13.6]
    - ["layer 1", 0.1, 21.4, 14.8]
    - ["layer 1", 1, 20.4, 14.6]
    - ["layer 1, with `dg.dccd.gamma` at 1 rather than 0.25", 0.1, 17.9, 13.0]
adin_ablation:
  legend: "ADIN's ablation"
  columns: ["Row", "Backbone, adversary", "seeds", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP", "identity", "camera"]
  rows:
    - ["`r18_rg`", "ResNet-18, reverse gradient", 1, 0.8, 0.0, 0.4, 5.3, 1.6, 5.1, "83.0 to 0.6", "86.4 to 57.6"]
    - ["`r18_ne`", "ResNet-18, NE", 1, 25.0, 9.1, 9.6, 41.8, 21.4, 29.9, "to 83.1", "to 73.4"]
    - ["`r18_cane`", "ResNet-18, CaNE", 1, 24.4, 7.1, 10.1, 42.7, 21.1, 29.3, "to 82.7", "to 72.2"]
    - ["`dual_none`", "dual-branch, none", 1, 25.4, 14.4, 16.0, 45.7, 25.4, 34.0, null, null]
    - ["`dual_rg`", "dual-branch, reverse gradient", 1, 0.6, 0.9, 0.0, 10.7, 3.0, 7.1, "84.6 to 0.6", "89.5 to 28.9"]
    - ["`dual_ne`", "dual-branch, NE", 1, 25.9, 17.2, 14.8, 46.2, 26.0, 34.7, "to 85.2", "to 78.3"]
    - ["`dual_cane`", "dual-branch, CaNE: ADIN", 3, 25.6, 16.1, 13.5, 45.6, "25.2 +-0.7", 34.0, "to 85.1", "to 78.0"]
adin_weight:
  columns: ["`dg.adin.weight`", "rounds", "identity", "camera", "rank-1", "mAP"]
  rows:
    - [0, 1, 82.6, 94.3, 16.4, 11.2]
    - [2, 1, 81.6, 81.9, 18.0, 12.6]
    - [10, 1, 80.3, 85.2, 17.9, 12.7]
    - [50, 1, 0.9, 42.4, 1.3, 1.5]
    - [0, 3, 82.8, 94.0, 16.7, 11.3]
    - [2, 3, 81.7, 62.4, 18.4, 12.7]
recipe_parts:
  columns: ["Change to the reference", "rank-1", "mAP", "`DG/open/best` has this change"]
  rows:
    - ["none", 33.4, 22.9, null]
    - ["without the stripes", 24.1, 17.7, "no"]
    - ["without instance norm", 27.9, 18.3, "no"]
    - ["without the BN neck", 21.0, 15.5, "no"]
    - ["without color augmentation", 33.8, 22.8, "no"]
    - ["the mirrored image's embedding added", 35.7, 24.5, "yes"]
    - ["`random_blur`", 35.0, 24.2, "yes"]
    - ["GeM pooling", 34.9, 23.9, "yes"]
    - ["the first stage frozen, for a sixth less time", 33.9, 22.5, "yes"]
    - ["blur, GeM and the frozen stage, with a last stride of 1", 36.5, 24.6, "yes"]
    - ["blur, GeM and the frozen stage, on ResNet-34", 36.7, 24.7, "no"]
    - ["weight averaging", 33.6, 22.9, "no: the learning rate already ends at zero"]
    - ["alignment and uniformity, with blur and erasing in the strong view", 35.4, 24.6, "no: twice the time, for little more than blur gains"]
    - ["balanced batches", 23.2, 15.7, "no: the classifier converges too slowly for a short run"]
    - ["balanced batches and the triplet loss", 27.2, 18.7, "no"]
    - ["DCCD (`eps` 0.001), with CaNE against the domains", 24.3, 17.0, "no"]
    - ["DINOv2-S at 112x56, for one epoch", 20.8, 14.2, "no"]
    - ["the same with DCCD on its tokens", 21.3, 15.0, "no"]
    - ["the same, with `dg.dccd.eps 1` instead of 10", 14.3, null, "no"]
    - ["the same, with `dg.dccd.eps 0.001`", 5.4, null, "no"]
    - ["those weights, without do-test", 17.0, null, "no"]
camera_suppression:
  columns: ["ResNet-18 on Market-1501, one seed", "identity", "camera", "VIPeR", "PRID", "GRID", "i-LIDS", "mean rank-1", "mAP"]
  rows:
    - ["pre-trained for 4 epochs", 87.2, 64.2, 20.7, 11.3, 11.9, 40.0, 21.0, 29.3]
    - ["after one round", 87.6, 46.7, 21.3, 10.4, 14.1, 40.0, 21.4, 30.1]
    - ["control", 87.6, 63.8, 20.2, 11.5, 12.4, 40.8, 21.2, 29.6]
generated_data:
  columns: ["Discriminator", "Adversary weight", "rank-1"]
  rows:
    - ["the paper's (`DG/demo`)", "ramped to 0.3", 75.0]
    - ["the paper's", 1, 84.7]
    - ["`dg.adversary.hidden_width 512`", "ramped to 0.3", 86.0]
    - ["`dg.adversary.hidden_width 512`", 1, "diverges, and the run stops"]
    - ["none, without `dg.dccd.separate_bn`", null, 67.7]
    - ["none, and no neck (`baseline_tiny`)", null, 42.7]
deployed:
  columns: ["Model", "rank-1 in float", "in int8"]
  rows:
    - ["`DG/open/dccdn`, with the neck after layer 2", 16.0, 15.8]
    - ["`DG/open/best`", 21.0, 20.6]
recipe_leads:
  columns: ["Model", "Epochs", "rank-1", "mAP"]
  rows:
    - ["`DG/open/best`, without the mirrored image", 2, 36.8, 25.2]
    - ["those weights, at 144x72", null, 36.2, 24.9]
    - ["those weights, with stage 2 appended in eight whitened stripes", null, 37.8, 25.2]
    - ["those weights, with the mirrored image", null, 39.4, 27.0]
    - ["the same, whitened by the sources' within-identity covariance", null, 40.0, 27.5]
    - ["`DG/open/clip`, without the mirrored image", 1, 39.8, 28.1]
    - ["the same with `train.lr 0.005 train.base_lr_mult 0.008`, which changes only the new layers' rate", 1, 38.5, 26.2]
adaptation:
  columns: ["Model", "rank-1", "mAP", "Time"]
  rows:
    - ["the source model", 47.0, 21.9, null]
    - ["`--rounds 0`", 58.7, 30.7, "1.4 minutes"]
    - ["the default: 5 rounds of 340 steps", 71.9, 45.0, "about 19 minutes"]
    - ["7 rounds of 400 steps, with `dg.adapt.eps 0.4`", 70.5, 43.6, "28 minutes"]
    - ["trained with the labels: the upper bound", 75.2, 48.3, null]
adaptation_sites:
  columns: ["Site", "Images", "Saved", "rank-1 before", "after", "mAP before", "after"]
  rows:
    - ["VIPeR", 632, "the projection", 21.8, 25.6, 33.8, 36.8]
    - ["PRID", 200, "the source model", 36.0, 36.0, 45.7, 45.7]
    - ["GRID", 250, "the projection", 16.8, 19.2, 25.7, 26.9]
    - ["i-LIDS", 238, "the source model", 60.0, 60.0, 68.8, 68.8]
    - ["Vehicle Re-ID Dataset", 1014, "the projection", 56.7, 64.2, 66.3, 72.2]
linking:
  columns: ["Model", "ETH-Sunnyday", "KITTI-17", "PETS09-S2L1", "TUD-Stadtmitte", "overall"]
  rows:
    - ["none: the tracker's output", 80.7, 46.7, 31.0, 77.8, 49.4]
    - ["[adaptation's](#adaptation) source model", 82.6, 48.0, 46.2, 86.2, 59.5]
    - ["that model, adapted to Market-1501", 82.3, 48.0, 44.2, 85.0, 58.2]
verdicts:
  columns: ["Gallery size", "False matches, same camera", "other cameras", "Misses, other cameras", "as predicted"]
  rows:
    - [1, "3.9%", "4.0%", "18%", "16%"]
    - [30, "1.4%", "1.1%", "74%", "74%"]
    - [120, "0.6%", "0.5%", "90%", "91%"]
    - [500, "0.3%", "0.3%", "96%", "97%"]
papers:
  columns: ["DCCDN's Table II, mean rank-1", null, "ADIN's Table 1, Duke to Market-1501, rank-1", "ResNet-50", "dual-branch"]
  rows:
    - ["CE", 59.4, "no adversary", 46.8, 54.8]
    - ["CE + adversarial", 59.4, "reverse gradient", "no convergence", "no convergence"]
    - ["CE + CE*", 61.1, "NE", 48.8, 55.9]
    - ["CE + CE* + adversarial*", 62.7, "CaNE", 51.7, 57.2]
    - ["CE + CE* + do-test", 65.1, null, null, null]
    - ["all", 67.8, null, null, null]
    - ["all, with the neck after layer 1; layer 3 (Table IV)", "64.6; 64.0", null, null, null]
speed:
  columns: ["Work", "Peer", "Ours", "Ratio", "Command"]
  rows:
    - ["One frame's 4; 32 boxes, against BoxMOT 25's PyTorch backend: OSNet x0.25", "39; 140 ms", "17; 87 ms", "2.3x; 1.6x", "`frames.py`"]
    - ["the same, OSNet x1.0", "109; 1,483 ms", "72; 589 ms", "1.5x; 2.5x", "the same"]
    - ["the same, ResNet-50", "204; 2,365 ms", "133; 1,011 ms", "1.5x; 2.3x", "the same"]
    - ["Files to embeddings, ResNet-50, 256x128, against `FeatureExtractor` in batches of 100; of 4, its fastest", "12.0; 20.9 /s", "32.5 /s", "2.7x; 1.6x", "`embedding.py`"]
    - ["the same, one image", "58 ms", "38 ms", "1.5x", "the same"]
    - ["the same, DCCDN", null, "26.6 /s", "1.22x our baseline's time", "the same"]
    - ["the same, exported to ONNX; OpenVINO; int8, against batches of 100 †", "14.1 /s", "38.9; 36.5; 139 /s", "2.8x; 2.6x; 9.9x", "`embedding.py --exports`"]
    - ["DCCDN's ResNet-18 on one core: ONNX; OpenVINO; int8", null, "34; 32; 45 /s", "1.0x; 1.0x; 1.6x our baseline's time", "`embedding.py --exports --backbone resnet18 --images 64`"]
    - ["Training in float32, 256x128, with loading: ResNet-50; ResNet-18", "4.1; 14.2 /s", "9.4; 26.8 /s", "2.3x; 1.9x", "`training.py --steps 3 [--backbone resnet18]`"]
    - ["the same, DCCDN", null, "5.9; 20.9 /s", "1.6x; 1.3x our baseline's time", "the same"]
    - ["Training in bfloat16: ResNet-50; ResNet-18 †", "4.5; 17.3 /s", "18.9; 48.3 /s", "4.2x; 2.8x", "`training.py [--backbone resnet18]`"]
    - ["the same, DCCDN †", null, "10.5; 35.3 /s", "1.8x; 1.4x our baseline's time", "the same"]
    - ["The loader on one core: with flips; with crops, jitter and erasing too", "874; 534 /s", "2,768; 1,812 /s", "3.2x; 3.4x", "`loading.py`"]
    - ["A round of ADIN on 384 images, against the literal schedule †", "77.6 s", "6.5 s", "12x", "`adin_round.py --images 384`"]
    - ["Scoring, Market-1501's size (3,368 x 15,913 x 2,048), against torchreid from PyPI; with Cython †", "62; 5.9 s", "1.4 s", "44x; 4.4x", "`scoring.py market`"]
    - ["Scoring, MSMT17's size (11,659 x 82,161) †", null, "24 s, 0.4 GB", "0.8x the time of `torch.mm`", "`scoring.py msmt17 --no-host`"]
    - ["2,048 queries against ten times that gallery †", null, "58 s, 0.5 GB", "0.9x the time of `torch.mm`", "`scoring.py msmt17x10 --no-host`"]
    - ["Re-ranking, Market-1501's size; only the peer is †", "78 s, 8.9 GB", "12.6 s, 0.6 GB", null, "`scoring.py market --rerank`"]
    - ["Re-ranking, MSMT17's size †", null, "255 s, 1.9 GB", null, "`scoring.py msmt17 --rerank --no-host`"]
    - ["Indexing MSMT17's 126,441 entries; ten times as many †", "0.36; 3.3 s", "0.48; 5.2 s", null, "`listing.py`"]
    - ["One query in a resident gallery of a million embeddings of 512, on one core, against bare faiss: exact; approximate", "118; 37 ms", "110; 30 ms", null, "`searching.py`"]
    - ["the same, exact, on two cores: 1,000; 10,000 embeddings", "0.08; 1.5 ms", "0.31; 1.7 ms", null, "the same"]
    - ["Removing one identity from a gallery of a million", null, "16 s", null, "the same"]
    - ["Adaptation's hold-out, projection and clustering of 130,000 embeddings of 1,536, on one core", null, "341 s, 2.9 GB in all", null, "`clustering.py`"]
    - ["Importing the package", "3.9 s", "4.2 s", null, "`commands.py`"]
    - ["`dg-reid --help` or a usage error; `list`; `remove`", null, "0.16; 0.25; 0.29 s", null, "the same"]
    - ["`search` for one image with ResNet-50: PyTorch; ONNX; OpenVINO", null, "3.0; 0.92; 0.91 s", null, "the same"]
    - ["`embed`, the same", null, "2.9; 0.70; 0.93 s", null, "the same"]
    - ["`calibrate` on 80 images; `report`; `export` to ONNX; to int8 †", null, "8.1; 7.7; 11; 29 s", null, "`commands.py --images 512`"]
