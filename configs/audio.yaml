# Two FLAC files per record, cropped at one offset. examples/train_audio.py makes its data.
data:
  path: ../data/pairs
  steps:
    - audio.random_crop: {frames: 8000, fields: [noisy, clean]}
batch_size: 8
shuffle: true
repeat: true
