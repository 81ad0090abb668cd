"""How any number of identical workers share the cameras: their loop, leases and load balance."""
