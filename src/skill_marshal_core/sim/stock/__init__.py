"""The reference engine: robosuite's own `env.step`. Only this package imports robosuite."""
