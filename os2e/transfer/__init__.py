"""Transfer a source network to events: frozen probes, and fine-tuning under three regimes."""
