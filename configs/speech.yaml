# Recordings of 16 kHz, in buckets of up to 13,000, 15,000 and 16,000 frames. batch_size is that of
# the longest. examples/train_speech.py makes its data.
data:
  path: ../data/speech
  steps:
    - keep: [audio, label]
    - bucket: {field: audio, edges: [13000, 15000, 16000], multiple: 2, overlong: truncate}
batch_size: 12
shuffle: true
