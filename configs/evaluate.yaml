# One exact pass over the documents that pretrain.yaml holds out.
data:
  path: ../data/prose
  steps:
    - split: {fractions: {train: 0.9, val: 0.1}, take: val}
    - pack: {length: 64, mode: whole, targets: true, overlong: split}
batch_size: 48
remainder: pad
