"""`dq.yaml` and the pipeline files, and the steps they describe."""
