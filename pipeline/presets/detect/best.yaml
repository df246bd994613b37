# For a GPU: `quick`, with a frame a second, and both views of each.
pipeline: detect
streams:
  - name: objects
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: objects}
  - name: scenes
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: scenes}
clips: {seconds_a_moment: 1, views: {ratios: [keep, square]}}
