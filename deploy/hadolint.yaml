# Distributions withdraw old versions of their packages, so pinning them breaks the build.
ignored: [DL3008]
failure-threshold: info
