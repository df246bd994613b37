# For a GPU: `quick`, and a third stream on SigLIP 2 that knows people, garments and poses.
streams:
  - name: objects
    source: {kind: timm, model: resnet18.a1_in1k}
    concepts: 300
    alpha: 0.125
    learning_rate: 1.0e-4
    epoch_share: 0.33  # it is the slowest to train, and has the least say
  - name: scenes
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: scenes}
    concepts: 150
    alpha: 0.25
    learning_rate: 4.0e-5
  - name: people
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: people}
    concepts: 60
    alpha: 0.25
    trained_blocks: 0  # its attention pooling alone
    learning_rate: 4.0e-5
training: {head: softened, epochs: 3, folds: 5}
