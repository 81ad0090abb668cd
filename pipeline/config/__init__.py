"""The configuration file, checking the cameras that users describe, and applying them to what runs."""
