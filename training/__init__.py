"""The offline work: training, building engines and measuring them. Its commands are entry points."""
