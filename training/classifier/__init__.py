"""The trainable classifier of crops: its network, data, augmentation and scores."""
