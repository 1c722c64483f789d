"""The file format of an ECM (Embodied Capability Module), which is one version of a skill."""
