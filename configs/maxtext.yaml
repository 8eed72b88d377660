# The mix for examples/maxtext.py. Make its data with: python examples/prepare_stdlib.py data
data:
  mix:
    code:
      path: ../data/code
      steps:
        - pack: {length: 64, targets: true}
    prose:
      path: ../data/prose
      steps:
        - split: {fractions: {train: 0.9, val: 0.1}, take: train}
        - pack: {length: 64, targets: true}
  weights: {code: 0.6, prose: 0.4}
batch_size: 12  # MaxText's global batch size replaces it
shuffle: true
