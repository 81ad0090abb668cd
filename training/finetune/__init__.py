"""Fine-tuning of the detectors of the transformers library: DETR, RT-DETR, RT-DETRv2 and D-FINE."""
