# For a laptop's CPU: the object and scene networks on a few frames, and the motion between frames.
pipeline: detect
streams:
  - name: objects
    source: {kind: timm, model: resnet18.a1_in1k}
  - name: scenes
    source: {kind: vocabulary, model: timm/vit_base_patch32_clip_224.openai, classes: scenes}
