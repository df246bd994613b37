"""The pipeline's KFP components.

A stage's file holds its KFP declaration, the `Config` that is its slice of the settings, and
`work`, which reads inputs, calls the library and writes outputs. Heavy imports stay inside `work`,
so that planning a run does not load torch.
"""
