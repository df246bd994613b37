# For a GPU: `quick`, with SigLIP 2 as a third network, and both views of each frame.
pipeline: detect
streams:
  - name: objects
    source: {kind: timm, model: resnet18.a1_in1k}
  - name: scenes
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: scenes}
  - name: people
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: people}
clips: {views: {ratios: [keep, square]}}
