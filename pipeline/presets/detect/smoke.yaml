# The whole DAG on a network of half a million weights, to try an installation.
pipeline: detect
streams:
  - name: objects
    source: {kind: timm, model: test_resnet.r160_in1k}
