"""What this machine has, whether the installation works, and how many cameras it carries."""
