# The triplet loss, on balanced batches.
_BASE_: 00_reference.yml
sampler:
  train_sampler: BalancedSampler
dg:
  train:
    losses: [triplet]
