# The last two observations and the next four actions. examples/train_policy.py makes its data.
data:
  path: ../data/bridge
  steps:
    - windows:
        offsets:
          steps/observation/image_0: [-1, 0]
          steps/observation/state: [-1, 0]
          steps/action: [0, 1, 2, 3]
    - keep: [steps/observation/image_0, steps/observation/state, steps/action]
batch_size: 32
shuffle: true
repeat: true
