"""The decoder stage: owns cameras, and sends motion for every frame and pictures for some."""
