"""Makes ECMs: SAC on the task's reward, or distillation of a script, from scratch or from an ECM."""
