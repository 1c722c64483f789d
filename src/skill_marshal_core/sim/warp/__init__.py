"""The `warp` engine. `gpu`, `compilation`, `qualification` and `witness` may be imported without Warp and torch."""
