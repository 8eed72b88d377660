# As policy.yaml, for a LeRobot folder. Name your own camera: `jaxfeed inspect` lists them.
data:
  path: ../data/lerobot
  steps:
    - keep: [steps/observation.images.top, steps/observation.state, steps/action]
    - windows:
        offsets:
          steps/observation.images.top: [-1, 0]
          steps/observation.state: [-1, 0]
          steps/action: [0, 1, 2, 3]
batch_size: 32
shuffle: true
repeat: true
