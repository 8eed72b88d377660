# Every validation image once. `_mask` is False on the filler in the last batch.
data:
  path: ../data/photos
  split: validation
  steps:
    - image.center_crop: {size: 64, resize: 72}
batch_size: 32
