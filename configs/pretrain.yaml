# A pre-training mixture. Make its data with: python examples/prepare_stdlib.py data
data:
  mix:
    code:
      path: ../data/code
      steps:
        - pack: {length: 512, targets: true}
    prose:
      path: ../data/prose
      steps:
        - split: {fractions: {train: 0.9, val: 0.1}, take: train}
        - filter: {field: tokens, min_length: 32}
        - pack: {length: 512, targets: true}
  # Keyed by rows drawn: more prose late in the run.
  weights:
    0: {code: 0.8, prose: 0.2}
    100_000: {code: 0.5, prose: 0.5}
batch_size: 48
shuffle: true
seed: 0
