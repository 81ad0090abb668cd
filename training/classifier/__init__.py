"""The trainable classifier of crops: its network, data and augmentation."""
