"""The guard, which notices when a student model has drifted from its teacher. No I/O."""
