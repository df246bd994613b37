# For a laptop's CPU. A small network answers first, and a large one where that is unsure. Each sees
# one view, the kind that it was trained on. The schema's defaults say the rest.
streams:
  - name: objects
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: objects}
    concepts: 300
    alpha: 0.125
    ratios: [keep]
    trained_blocks: mlp
    learning_rate: 1.0e-4
  - name: scenes
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: scenes}
    concepts: 150
    alpha: 0.25
    ratios: [square]
    trained_blocks: mlp
    learning_rate: 1.0e-4
training: {head: softened, epochs: 3, folds: 5, trial: true}
package: {shortcuts: [int8, pooled-crops, early-exit]}
