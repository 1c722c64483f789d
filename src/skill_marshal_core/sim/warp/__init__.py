"""The `warp` engine. Only `gpu` and `compilation` may be imported where Warp and torch are missing."""
