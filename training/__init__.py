"""The offline work: training detectors, specialising them, building their engines and evaluating them."""
