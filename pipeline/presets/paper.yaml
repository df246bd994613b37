# The recipe of Wang, Wang, Qiao and Van Gool, on ResNet-50s. It needs a GPU.
streams:
  - name: objects
    source: {kind: timm, model: resnet50.a1_in1k}
    concepts: 300
    alpha: 0.125
    beta: 0.5
    trained_blocks: all
    learning_rate: 0.01
  - name: scenes
    source:
      kind: places365
      model: resnet50
      checkpoint: http://places2.csail.mit.edu/models_places365/resnet50_places365.pth.tar
      sha256: 46529c86902bd0cfb0ea562a30b2850c28d2620d96282b3db9c318e1d774f6c5
      classes: https://raw.githubusercontent.com/CSAILVision/places365/master/categories_places365.txt
      licence: CC BY
    concepts: 150
    alpha: 0.25
    beta: 0.5
    trained_blocks: all
    learning_rate: 0.01
photos: {short_side_px: 512}
split: {val: 0}
response_views: {ratios: [square], sizes_px: [256, 384, 512], grid: 3}
training:
  head: fresh
  crops: random
  optimizer: sgd
  schedule: step
  epochs: 256  # one step a photo: the paper stops at 2.5 K, and its K is about 0.4 steps a photo
  batch_size: 256
  dropout: 0.7
  balance: false
  refit: false
inference:
  exact: true
  views: {ratios: [keep, square], sizes_px: [256, 384, 512], grid: 3}
fusion: {method: equal}
