# A start for `params_file:=`. These are the defaults; docs/configuration.md lists every parameter.
# Keep the `/**/` before each node's name: without it, a key misses a node that has a namespace.
/**/governor:
  ros__parameters:
    selector: certified
    tau: 5.0
    alpha: 0.05
    max_pairs: 4096
    min_success: 10.0
    approval: auto
    rollout: immediate
    # With rollout: trial, the robots that try an update before all get it. By default all, if they are simulated.
    # trial_robots: [left, right]
    max_queue: 1000
    # Folders that a proposal's path may lie in. By default: home, working, temporary and shipped folders.
    # proposal_folders: [/srv/skills]

/**/scheduler:
  ros__parameters:
    observation_timeout: 5.0
    policy_timeout: 1.0

/**/sim_robot:
  ros__parameters:
    real_time: false
