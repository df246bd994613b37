# For a laptop's CPU. Each photo goes through the frozen part of each trunk once for each of two
# views; only the last block is fine-tuned, from the frozen probe. The schema's defaults say the rest.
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
training: {head: softened, epochs: 3, folds: 5}
package: {shortcuts: [int8, pooled-crops, early-exit]}
