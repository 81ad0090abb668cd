"""The launcher of the `tracklane` command. The product lives in `pipeline`, `engines` and `training`."""
