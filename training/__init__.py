"""The offline work: building engines and measuring their accuracy. Its commands are entry points."""
