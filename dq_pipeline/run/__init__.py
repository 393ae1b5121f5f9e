"""The stages of a pipeline in order, with its checks and holds. Nothing here knows Dagster."""
