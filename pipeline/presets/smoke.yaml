# The whole DAG on a network of half a million weights, to try an installation. Not for accuracy:
# both streams start from the same ImageNet classifier, as no scene network is that small.
streams:
  - name: objects
    source: {kind: timm, model: test_resnet.r160_in1k}
    concepts: 300
    alpha: 0.125
    learning_rate: 1.0e-4
  - name: scenes
    source: {kind: timm, model: test_resnet.r160_in1k}
    concepts: 150
    trained_blocks: 2
    learning_rate: 1.0e-4
training: {epochs: 2, folds: 2}
package: {shortcuts: [int8, early-exit]}
