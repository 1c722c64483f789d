"""A user's Gymnasium environments: a point that moves to a target, with a switch for each way to go wrong."""

import gymnasium
import numpy as np
from gymnasium import spaces

print("a greeting, as pygame prints one")


class Reach(gymnasium.Env):
    """It moves by its action, of at most 5 a step, and arrives within 1 of the target."""

    def __init__(self, key="is_success", shape="dict", luck="own", ends=False, fault="", limit=5.0, discrete=False):
        self.key, self.shape, self.luck, self.ends, self.fault = key, shape, luck, ends, fault
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-(limit or np.inf), limit or np.inf, (2,))
        vector, image = spaces.Box(-np.inf, np.inf, (2,), np.float64), spaces.Box(0, 255, (4, 6, 3), np.uint8)
        eyes = spaces.Dict(top=image, side=spaces.Box(0, 255, (3, 4, 6), np.uint8))
        self.observation_space = {
            "dict": spaces.Dict(gap=vector, last=vector),
            "box": vector,
            "pixels": image,
            "nested": spaces.Dict(gap=vector, eyes=eyes, words=spaces.Text(9)),
        }[shape]
        self.offset = np.random.default_rng().random() if luck == "constructor" else 0
        self.last = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.luck == "shared":
            np.random.seed(seed)
        source = {"global": np.random, "fixed": np.random.default_rng(0)}.get(self.luck, self.np_random)
        self.gap, self.steps, self.seed_given = source.uniform(10, 30, 2) + self.offset, 0, seed
        if self.luck != "leftover":
            self.last = np.zeros(2)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space and self.steps >= 0
        self.gap, self.last, self.steps = self.gap - action, action.astype(float), self.steps + 1
        if self.luck in ("steps", "shared"):
            self.gap += np.random.normal(0, 0.01, 2)
        if self.seed_given == 13 and self.fault == "raises":
            raise RuntimeError("the solver diverged")
        if self.seed_given == 13 and self.fault == "nan":
            self.gap *= np.nan
        arrived, info = np.linalg.norm(self.gap) < 1, {}
        ended = bool(self.ends and (arrived or self.steps == self.ends))
        if self.key and (ended or not self.ends):
            info[self.key] = np.float32(arrived)
        self.steps = -1 if ended else self.steps
        return self.observe(), 1.0, ended, False, info

    def observe(self):
        image = (np.arange(72).reshape(4, 6, 3) + int(np.nan_to_num(self.gap[0]))).astype(np.uint8)
        return {
            "dict": {"gap": self.gap.copy(), "last": self.last},
            "box": self.gap.copy(),
            "pixels": image,
            "nested": {"gap": self.gap.copy(), "eyes": {"top": image, "side": image.transpose(2, 0, 1)}, "words": "go"},
        }[self.shape]


class DrawnReach(Reach):
    """MuJoCo draws it, as a red ball."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def render(self):
        import mujoco

        model = mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><geom size="1" rgba="1 0 0 1"/></worldbody></mujoco>'
        )
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        with mujoco.Renderer(model, 24, 32) as renderer:
            renderer.update_scene(data)
            return renderer.render()


gymnasium.register("OwnReach-v0", Reach)
gymnasium.register("OwnDrawnReach-v0", DrawnReach)
