"""Scenes, engines and the rollout loop."""
