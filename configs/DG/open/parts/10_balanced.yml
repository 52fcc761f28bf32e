# Batches balanced over identities and domains.
_BASE_: 00_reference.yml
sampler:
  train_sampler: BalancedSampler
