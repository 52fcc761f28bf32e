# BAU's losses on the open protocol, with the baseline's model, batches and steps. A step has two views of each image.
# The paper samples 4 images per identity (sampler.train_sampler RandomIdentitySampler), which needs a longer schedule.
_BASE_: baseline.yml
data:
  save_dir: log/open_bau
dg:
  engine: bau
  train:
    losses: [triplet]
    strong_transforms: [random_light, random_blur, random_erase]
