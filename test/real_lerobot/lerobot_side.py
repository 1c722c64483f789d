"""What a user of LeRobot does, in its own interpreter and with none of our code: build, train, save, load and run."""

import os
from pathlib import Path

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature, PreTrainedConfig
from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

loaded = None


def _feature(name, shape):
    kinds = {"image": FeatureType.VISUAL, "environment": FeatureType.ENV, "state": FeatureType.STATE}
    return PolicyFeature(next((kind for word, kind in kinds.items() if word in name), FeatureType.ACTION), tuple(shape))


def _statistics(name, values):
    values = torch.from_numpy(values).float()
    if "image" in name:
        return {"mean": torch.tensor([0.485, 0.456, 0.406]), "std": torch.tensor([0.229, 0.224, 0.225])}
    values = values.flatten(0, -2)
    return {"mean": values.mean(0), "std": values.std(0) + 1e-3, "min": values.amin(0), "max": values.amax(0)}


def save(folder, kind, settings, data, updates=0):
    """Saves a policy for `data`, after some `updates` of training on it. An action there is (chunk, actions)."""
    torch.manual_seed(0)
    shapes = {name: (3, *values.shape[1:3]) if "image" in name else values.shape[-1:] for name, values in data.items()}
    features = {name: _feature(name, shape) for name, shape in shapes.items()}
    outputs = {"action": features.pop("action")}
    settings = {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}
    config = make_policy_config(kind, input_features=features, output_features=outputs, device="cpu", **settings)
    policy = get_policy_class(kind)(config)
    before, after = make_pre_post_processors(config, dataset_stats={k: _statistics(k, v) for k, v in data.items()})
    optimiser = torch.optim.AdamW(policy.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates or 1)
    for _ in range(updates):
        rows = torch.randint(len(data["action"]), (64,)).numpy()
        batch = before({name: torch.from_numpy(values[rows]).float() for name, values in data.items()})
        loss, _ = policy(batch | {"action_is_pad": torch.zeros(batch["action"].shape[:2], dtype=torch.bool)})
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    for part in (policy, before, after):
        part.save_pretrained(folder)


def cache_language_model(name):
    """Puts a SmolVLM of a few thousand weights into Hugging Face's cache, as if it had been downloaded."""
    import tokenizers
    import transformers

    repository = Path(os.environ["HF_HOME"], "hub", f"models--{name.replace('/', '--')}")
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text("0" * 40)
    special = {"fake_image_token": "<fake>", "global_image_token": "<global>", "image_token": "<image>"}
    words = ["<pad>", "<unk>", *special.values(), "lift", "drop", "the", "cube"]
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, pad_token="<pad>", unk_token="<unk>", extra_special_tokens=special
    )
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"model_type": "llama", "vocab_size": 32, "num_key_value_heads": 2, "head_dim": 32, **sizes}
    vision = {"image_size": 64, "patch_size": 16, **sizes}
    config = transformers.SmolVLMConfig(text_config=text, vision_config=vision, pad_token_id=0, image_token_id=4)
    pictures = transformers.SmolVLMImageProcessor(), tokenizer, transformers.SmolVLMVideoProcessor()
    for part in (transformers.SmolVLMForConditionalGeneration(config), transformers.SmolVLMProcessor(*pictures)):
        part.save_pretrained(repository / "snapshots" / ("0" * 40))


def load(folder):
    global loaded
    config = PreTrainedConfig.from_pretrained(folder)
    loaded = get_policy_class(config.type).from_pretrained(folder), *make_pre_post_processors(config, folder)


@torch.inference_mode()
def select_actions(observations, seeds, prompt=None):
    """One episode's actions from LeRobot's usual loop, with `torch.manual_seed` before each step."""
    (policy, before, after), actions = loaded, []
    policy.reset()
    for step, seed in enumerate(seeds):
        seen = {name: values[step] for name, values in observations.items()}
        torch.manual_seed(seed)
        actions.append(after(policy.select_action(before(prepare_observation_for_inference(seen, "cpu", prompt))))[0])
    return torch.stack(actions).float().numpy()


@torch.inference_mode()
def plan_singly(observations):
    """A chunk for each observation, one at a time and on all the threads that torch takes."""
    (policy, before, after), chunks = loaded, []
    for row in range(len(next(iter(observations.values())))):
        seen = prepare_observation_for_inference({name: values[row] for name, values in observations.items()}, "cpu")
        chunks.append(after(policy.predict_action_chunk(before(seen))[0]).numpy())
    return np.array(chunks)
