"""Source networks: a pretrained trunk, and a head that names objects, scenes or other concepts."""
