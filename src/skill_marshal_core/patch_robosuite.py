"""Import this in a script of your own to make robosuite 1.5.2 work on the MuJoCo that is installed with it.

    import skill_marshal_core.patch_robosuite

It may come before or after `import robosuite`, but must come before the first environment is made.
"""

from skill_marshal_core.sim.stock.compat import patch_robosuite

patch_robosuite()
