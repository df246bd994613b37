# The recipe of Xu, Tsang, Yang, Ma and Hauptmann. It needs no network.
pipeline: detect
clips: {features: [trajectories, mosift, colour-sift], max_moments: 16}
kernel: {kind: chi2, gamma: 1, kpca: true, components: 4096}
learner: {softness: 0, blend: false}
