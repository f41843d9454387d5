"""The `docker` and `podman` environments of hmz."""
