# For a laptop's CPU: two image-text networks on a frame of each moment, and the motion around it.
pipeline: detect
streams:
  - name: objects
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: objects}
  - name: scenes
    source: {kind: vocabulary, model: timm/ViT-B-16-SigLIP2, classes: scenes}
