# For a GPU: `quick` on both views and with no early exit, with more of each network fine-tuned, and
# a third stream on the same SigLIP 2 that knows people, garments and poses.
streams:
  - name: objects
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: objects}
    concepts: 300
    alpha: 0.125
    learning_rate: 4.0e-5
  - name: scenes
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: scenes}
    concepts: 150
    alpha: 0.25
    trained_blocks: 0  # its attention pooling
    learning_rate: 4.0e-5
  - name: people
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: people}
    concepts: 60
    alpha: 0.25
    trained_blocks: 0
    learning_rate: 4.0e-5
training: {head: softened, epochs: 3, folds: 5, trial: true}
package: {shortcuts: [int8]}
