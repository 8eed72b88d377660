# Image training. Make its data from photos/{train,validation}/CLASS/*.jpg with:
#   jaxfeed convert photos -o data/photos
data:
  path: ../data/photos
  steps:
    - image.random_resized_crop: {size: 64, scale: [0.5, 1.0]}
batch_size: 32
shuffle: true
remainder: drop
